//! Remembers the logins that BMCs have refused. Nothing that rackd does of its
//! own accord sends such a login again, since BMCs lock the account.

use super::{Done, Error, Result};
use parking_lot::Mutex;
use rackd_model::Digest;
use rackd_protocol::api::PowerFault;
use std::collections::HashMap;

/// Two for each node of the largest rack.
const REMEMBERED: usize = 2 * rackd_model::limits::RACK_NODES;

/// By the digest of the address, the user and the password.
#[derive(Default)]
pub(crate) struct RefusedLogins(Mutex<HashMap<Digest, Error>>);

impl RefusedLogins {
    pub(crate) fn check(&self, login: Digest) -> Result<()> {
        let Some(error) = self.0.lock().get(&login).cloned() else {
            return Ok(());
        };
        Err(error.after("it was not tried again, so that its account is not locked"))
    }

    pub(crate) fn note(&self, login: Digest, result: &Result<Done>) {
        let mut all = self.0.lock();
        match result {
            Ok(_) => drop(all.remove(&login)),
            Err(error) if error.code == PowerFault::Denied && !error.logged_in => {
                if all.len() >= REMEMBERED {
                    all.clear();
                }
                all.insert(login, error.clone());
            }
            Err(_) => {}
        }
    }
}
