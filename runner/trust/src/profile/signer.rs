//! The OpenSSH public keys whose signatures count, as `.pub` files and `ssh-keygen`'s allowed signers write them.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use picket_policy::NamePattern;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::ProfileError;
use super::keys::read_key;

/// What a signature is for. It keeps one that was made for anything else from passing.
#[derive(Clone, Copy, Debug)]
pub enum Namespace {
    Profile,
    Handover,
    Project,
}

impl Namespace {
    /// The `-n` of `ssh-keygen -Y`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Profile => "picket-profile",
            Self::Handover => "picket-handover",
            Self::Project => "picket-project",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Signer {
    key: PublicKey,
    /// As they were written.
    options: String,
    namespaces: Option<Vec<(bool, NamePattern)>>,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
    is_authority: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BadSigner {
    #[error("is not an OpenSSH public key")]
    NoKey,
    #[error("has the option `{0}`, which is unknown or malformed")]
    Option(String),
}

/// Why a signature does not count.
#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    #[error("its signature cannot be read: {0}")]
    Malformed(#[from] ssh_key::Error),
    #[error("it is signed by {0}, which is not a pinned signer")]
    OtherSigner(String),
    #[error("it is signed by {signer}, whose options do not allow that today: {options}")]
    NotAllowed { signer: String, options: String },
    #[error("the signature does not match what was signed")]
    Mismatch,
}

impl Signer {
    /// Reads one key a line: a `.pub` file, several of them joined, or `ssh-keygen`'s allowed signers.
    pub fn read(path: &Path) -> Result<Vec<Self>, ProfileError> {
        let unusable = |problem: String| ProfileError::Key { path: path.to_owned(), problem };
        let text = read_key(path)?;
        if text.contains("PRIVATE KEY") {
            return Err(unusable("it is a private key. Give its .pub file".to_owned()));
        }
        let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let parse = |(line, number): (&str, usize)| {
            Self::try_from(line.to_owned()).map_err(|problem| unusable(format!("line {number} {problem}")))
        };
        let mut signers: Vec<_> = lines.map(parse).collect::<Result<_, _>>()?;
        signers.retain(|signer| !signer.is_authority);
        if signers.is_empty() {
            return Err(unusable(
                "it holds no key. Picket takes no certificates, so `cert-authority` is none".to_owned(),
            ));
        }
        Ok(signers)
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.key.fingerprint(HashAlg::Sha256).to_string()
    }

    pub(super) fn has_key_of(&self, other: &Self) -> bool {
        self.key.key_data() == other.key.key_data()
    }

    /// The one of `signers` that made `signature`, which is in `ssh-keygen`'s format.
    pub fn of<'a>(
        signers: &'a [Self],
        namespace: Namespace,
        message: &[u8],
        signature: &[u8],
    ) -> Result<&'a Self, Unverified> {
        let signature = SshSig::from_pem(signature)?;
        let signer = signature.public_key().fingerprint(HashAlg::Sha256).to_string();
        let mut lines = signers.iter().filter(|it| it.key.key_data() == signature.public_key());
        let first = lines.clone().next().ok_or_else(|| Unverified::OtherSigner(signer.clone()))?;
        let allowed = lines.find(|it| it.may_sign(namespace));
        let allowed = allowed.ok_or_else(|| Unverified::NotAllowed { signer, options: first.options.clone() })?;
        allowed.key.verify(namespace.name(), message, &signature).map_err(|_| Unverified::Mismatch)?;
        Ok(allowed)
    }

    pub(super) fn may_sign(&self, namespace: Namespace) -> bool {
        // Whoever may sign a profile may say who signs it next.
        let namespace = if matches!(namespace, Namespace::Handover) { Namespace::Profile } else { namespace };
        let is_named = |patterns: &Vec<(bool, NamePattern)>| {
            let mut matching = patterns.iter().filter(|(_, pattern)| pattern.matches(namespace.name())).peekable();
            matching.peek().is_some() && matching.all(|(is_negated, _)| !is_negated)
        };
        let now = Timestamp::now();
        !self.is_authority
            && self.namespaces.as_ref().is_none_or(is_named)
            && self.valid_after.is_none_or(|first| first <= now)
            && self.valid_before.is_none_or(|last| now <= last)
    }

    fn set_option(&mut self, option: &str) -> Option<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_lowercase().as_str() {
            "cert-authority" => self.is_authority = true,
            "valid-after" => self.valid_after = Some(moment(value)?),
            "valid-before" => self.valid_before = Some(moment(value)?),
            "namespaces" => {
                let pattern = |text: &str| Some((text.starts_with('!'), text.trim_start_matches('!').parse().ok()?));
                self.namespaces = Some(value.split(',').map(pattern).collect::<Option<_>>()?);
            }
            _ => return None,
        }
        Some(())
    }
}

impl From<PublicKey> for Signer {
    fn from(key: PublicKey) -> Self {
        let (options, namespaces, valid_after, valid_before) = Default::default();
        Self { key, options, namespaces, valid_after, valid_before, is_authority: false }
    }
}

/// `[PRINCIPALS] [OPTIONS] KEY`. Picket has no use for the principals.
impl TryFrom<String> for Signer {
    type Error = BadSigner;

    fn try_from(line: String) -> Result<Self, BadSigner> {
        let words: Vec<_> = split_outside_quotes(&line, char::is_whitespace).collect();
        let key_at = |at: usize| Some((at, PublicKey::from_openssh(&words.get(at..)?.join(" ")).ok()?));
        let (at, key) = (0..=2).find_map(key_at).ok_or(BadSigner::NoKey)?;
        let options = match words[..at] {
            [_, options] => options,
            [options] if options.contains('=') || options.eq_ignore_ascii_case("cert-authority") => options,
            _ => "",
        };
        let mut signer = Self { options: options.to_owned(), ..key.into() };
        for option in split_outside_quotes(options, |letter| letter == ',') {
            signer.set_option(option).ok_or_else(|| BadSigner::Option(option.to_owned()))?;
        }
        Ok(signer)
    }
}

impl From<Signer> for String {
    fn from(Signer { key, options, .. }: Signer) -> Self {
        let key = key.to_string();
        if options.is_empty() { key } else { format!("* {options} {key}") }
    }
}

fn split_outside_quotes(text: &str, is_break: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let breaks = move |letter| {
        is_quoted ^= letter == '"';
        !is_quoted && is_break(letter)
    };
    text.split(breaks).filter(|word| !word.is_empty())
}

/// `YYYYMMDD[HHMM[SS]]`, in local time unless a `Z` follows.
fn moment(text: &str) -> Option<Timestamp> {
    let (digits, zone) = text.strip_suffix(['Z', 'z']).map_or((text, TimeZone::system()), |it| (it, TimeZone::UTC));
    let whole = [8, 12, 14].contains(&digits.len()).then(|| format!("{digits:0<14}"))?;
    let time: DateTime = format!("{}T{}", whole.get(..8)?, whole.get(8..)?).parse().ok()?;
    Some(time.to_zoned_datetime(zone).ok()?.timestamp())
}
