//! Checks the names and passwords of HTTP and MQTT clients.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use argon2::{Algorithm, Argon2, Params};
use ring::digest::{Context, Digest, SHA256};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::Secret;

/// A check takes a core and, by default, 19 MiB. A crowd of clients must leave room for the flows.
static CHECKS: Semaphore = Semaphore::const_new(1);

#[derive(Debug, thiserror::Error)]
pub enum HashError {
    #[error("this is not an Argon2 hash, which starts with $argon2id$: make one with `millrace hash-password`")]
    Malformed,
    #[error("cannot hash the password: {0}")]
    Failed(argon2::password_hash::Error),
}

/// An Argon2 hash in the PHC format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct PasswordHash(Secret);

impl TryFrom<String> for PasswordHash {
    type Error = HashError;

    fn try_from(text: String) -> Result<Self, HashError> {
        let usable = phc::PasswordHash::new(&text).is_ok_and(|it| {
            it.hash.is_some() && Algorithm::new(it.algorithm.as_str()).is_ok() && Params::try_from(&it).is_ok()
        });
        if usable { Ok(Self(Secret::new(text))) } else { Err(HashError::Malformed) }
    }
}

impl PasswordHash {
    fn verify(&self, password: &[u8]) -> bool {
        phc::PasswordHash::new(self.0.expose())
            .is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
    }
}

/// The text to put in a user's `passwordHash`.
pub fn hash_password(password: &str) -> Result<String, HashError> {
    let hash = Argon2::default().hash_password(password.as_bytes()).map_err(HashError::Failed)?;
    Ok(hash.to_string())
}

/// The users of one endpoint.
#[derive(Clone, Debug)]
pub struct Users(Arc<HashMap<String, Account>>);

#[derive(Debug)]
struct Account {
    hash: PasswordHash,
    /// A quick digest of the password that was found right, since HTTP sends it with every request.
    proven: OnceLock<Digest>,
}

impl Users {
    pub(super) fn new<'a>(users: impl Iterator<Item = (&'a str, &'a PasswordHash)>) -> Self {
        let account = |hash: &PasswordHash| Account { hash: hash.clone(), proven: OnceLock::new() };
        Self(Arc::new(users.map(|(name, hash)| (name.into(), account(hash))).collect()))
    }

    /// Whether `password` is that of the user `name`. The slow part runs on another thread.
    pub async fn verify(&self, name: &str, password: &[u8]) -> bool {
        let account = self.0.get(name);
        let remembered = || account.is_some_and(|account| account.remembers(password));
        if remembered() {
            return true;
        }
        // A stranger's name takes as long to refuse as a wrong password, so names cannot be told by timing.
        let Some(tried) = account.or_else(|| self.0.values().next()) else { return false };
        let Ok(turn) = CHECKS.acquire().await else { return false };
        // Devices that share a user all connect at once after a restart, and the first proves it for the rest.
        if remembered() {
            return true;
        }
        let (hash, offered) = (tried.hash.clone(), password.to_vec());
        // The turn goes with the work, which carries on if the client hangs up.
        let checked = tokio::task::spawn_blocking(move || (hash.verify(&offered), turn)).await;
        let (Ok((true, _turn)), Some(account)) = (checked, account) else { return false };
        account.proven.get_or_init(|| account.digest(password));
        true
    }
}

impl Account {
    fn remembers(&self, password: &[u8]) -> bool {
        self.proven.get().is_some_and(|proven| proven.as_ref().ct_eq(self.digest(password).as_ref()).into())
    }

    fn digest(&self, password: &[u8]) -> Digest {
        let mut salted = Context::new(&SHA256);
        salted.update(self.hash.0.expose().as_bytes());
        salted.update(password);
        salted.finish()
    }
}
