//! The OpenSSH keys that sign a profile and that members pin.

use std::fs;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PrivateKey, PublicKey};

use super::ProfileError;
use crate::files::{self, FileError};

/// A public key that may sign a profile.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Signer(PublicKey);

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
            let after_principal = line.split_once(char::is_whitespace).map_or(line, |(_, key)| key);
            let signer = Self::try_from(line.to_owned()).or_else(|_| Self::try_from(after_principal.to_owned()));
            signer.map_err(|_| unusable(format!("line {number} is not an OpenSSH public key")))
        };
        let signers: Vec<_> = lines.map(parse).collect::<Result<_, _>>()?;
        if signers.is_empty() { Err(unusable("it holds no key".to_owned())) } else { Ok(signers) }
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    pub(super) fn key(&self) -> &PublicKey {
        &self.0
    }
}

impl TryFrom<String> for Signer {
    type Error = ssh_key::Error;

    fn try_from(line: String) -> Result<Self, Self::Error> {
        PublicKey::from_openssh(line.trim()).map(Self)
    }
}

impl From<Signer> for String {
    fn from(signer: Signer) -> Self {
        signer.0.to_string()
    }
}

pub struct SigningKey {
    path: PathBuf,
    key: PrivateKey,
}

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self, ProfileError> {
        let text = SecretString::from(read_key(path)?);
        let path = fs::canonicalize(path).map_err(FileError::reading(path))?;
        match PrivateKey::from_openssh(text.expose_secret()) {
            Ok(key) => Ok(Self { path, key }),
            Err(_) => {
                let problem = "it is not an OpenSSH private key. Make one: ssh-keygen -t ed25519".to_owned();
                Err(ProfileError::Key { path, problem })
            }
        }
    }

    pub fn needs_passphrase(&self) -> bool {
        self.key.is_encrypted()
    }

    pub fn unlock(self, passphrase: &SecretString) -> Result<Self, ProfileError> {
        match self.key.decrypt(passphrase.expose_secret()) {
            Ok(key) => Ok(Self { key, ..self }),
            Err(_) => Err(ProfileError::Key { path: self.path, problem: "the passphrase is wrong".to_owned() }),
        }
    }

    pub fn signer(&self) -> Signer {
        Signer(self.key.public_key().clone())
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn private(&self) -> &PrivateKey {
        &self.key
    }

    pub(super) fn unusable(&self) -> impl FnOnce(ssh_key::Error) -> ProfileError {
        |cause| ProfileError::Key { path: self.path.clone(), problem: format!("it cannot sign ({cause})") }
    }
}

fn read_key(path: &Path) -> Result<String, ProfileError> {
    let missing = || ProfileError::Key { path: path.to_owned(), problem: "there is no such file".to_owned() };
    files::read_text(path)?.ok_or_else(missing)
}
