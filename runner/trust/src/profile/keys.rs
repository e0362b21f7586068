//! The key that signs. Picket uses a key file itself, and leaves ssh-agent and hardware keys to `ssh-keygen`.

use std::ffi::OsString;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use secrecy::{ExposeSecret, SecretString};
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey};

use super::{Namespace, ProfileError, Signer};
use crate::files::{self, FileError};

pub struct SigningKey {
    path: PathBuf,
    signer: Signer,
    /// `None` when the secret is in an agent or a device.
    private: Option<PrivateKey>,
    is_public: bool,
    /// The `PATH` in which `ssh-keygen` is found.
    programs: OsString,
}

impl SigningKey {
    /// `path` is a private key, or the `.pub` file of a key that ssh-agent holds.
    pub fn read(path: &Path, programs: OsString) -> Result<Self, ProfileError> {
        let text = SecretString::from(read_key(path)?);
        let path = fs::canonicalize(path).map_err(FileError::reading(path))?;
        if let Ok(public) = PublicKey::from_openssh(text.expose_secret().trim()) {
            return Ok(Self { path, signer: public.into(), private: None, is_public: true, programs });
        }
        let Ok(key) = PrivateKey::from_openssh(text.expose_secret()) else {
            let problem = "it is not an OpenSSH key. Make one: ssh-keygen -t ed25519".to_owned();
            return Err(ProfileError::Key { path, problem });
        };
        let is_in_device = matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256);
        let signer = key.public_key().clone().into();
        Ok(Self { path, signer, private: (!is_in_device).then_some(key), is_public: false, programs })
    }

    pub fn needs_passphrase(&self) -> bool {
        self.private.as_ref().is_some_and(PrivateKey::is_encrypted)
    }

    pub fn unlock(self, passphrase: &SecretString) -> Result<Self, ProfileError> {
        match self.private.as_ref().map(|key| key.decrypt(passphrase.expose_secret())).transpose() {
            Ok(private) => Ok(Self { private, ..self }),
            Err(_) => Err(self.unusable("the passphrase is wrong".to_owned())),
        }
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    /// The file, if it must not be handed out.
    pub(super) fn secret_file(&self) -> Option<&Path> {
        (!self.is_public).then_some(&self.path)
    }

    /// A signature in `ssh-keygen`'s format, which Picket has been able to verify.
    pub fn sign(&self, namespace: Namespace, message: &[u8]) -> Result<String, ProfileError> {
        let signature = match &self.private {
            Some(key) => key
                .sign(namespace.name(), HashAlg::Sha512, message)
                .and_then(|signature| signature.to_pem(LineEnding::LF))
                .map_err(|cause| self.unusable(format!("it cannot sign ({cause})")))?,
            None => self.sign_with_keygen(namespace, message)?,
        };
        Signer::of(std::slice::from_ref(&self.signer), namespace, message, signature.as_bytes())
            .map_err(|cause| self.unusable(format!("members could not verify what it signs: {cause}")))?;
        Ok(signature)
    }

    fn sign_with_keygen(&self, namespace: Namespace, message: &[u8]) -> Result<String, ProfileError> {
        let run = || {
            let mut input = tempfile::tempfile()?;
            input.write_all(message)?;
            input.rewind()?;
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-Y", "sign", "-n", namespace.name(), "-f"]).arg(&self.path).env("PATH", &self.programs);
            // It says on standard error when the device wants a touch.
            keygen.stdin(input).stderr(Stdio::inherit()).output()
        };
        match run() {
            Ok(output) if output.status.success() => Ok(files::decode(&output.stdout)),
            Ok(_) => {
                Err(self.unusable("ssh-keygen could not sign. Add the key with ssh-add, or plug its device in".into()))
            }
            Err(cause) => Err(self.unusable(format!("ssh-keygen does not start ({cause}). Install OpenSSH"))),
        }
    }

    fn unusable(&self, problem: String) -> ProfileError {
        ProfileError::Key { path: self.path.clone(), problem }
    }
}

pub(super) fn read_key(path: &Path) -> Result<String, ProfileError> {
    let missing = || ProfileError::Key { path: path.to_owned(), problem: "there is no such file".to_owned() };
    files::read_text(path)?.ok_or_else(missing)
}
