//! `millrace hash-password`.

use std::io::{self, IsTerminal};

use console::Term;

use super::{Error, Result, output};
use crate::settings::hash_password;

/// The password is never an argument, which other users and the shell's history would see.
pub fn run() -> Result {
    let unreadable = || Error::cannot("read the password");
    let password = if io::stdin().is_terminal() {
        let [first, second] = ["Password: ", "Again: "].map(|prompt| {
            Term::stderr().write_str(prompt)?;
            Term::stderr().read_secure_line()
        });
        let password = first.map_err(unreadable())?;
        if password != second.map_err(unreadable())? {
            return Err(Error::Usage("the two passwords differ: try again".into()));
        }
        password
    } else {
        io::stdin().lines().next().transpose().map_err(unreadable())?.unwrap_or_default()
    };
    if password.is_empty() {
        return Err(Error::Usage("the password is empty: type one, or pipe it to standard input".into()));
    }
    output::print(hash_password(&password)?)
}
