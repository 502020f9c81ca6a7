//! The values of `[ike]` as types. Each is checked as it is read, so that it stays one value in any
//! daemon's configuration.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Stands for a tunnel's number, from 1, in an identity or a file's name.
pub const NUMBER: &str = "{n}";
const MAX_PROPOSALS: usize = 32;

/// An address, a host name, an e-mail address or a distinguished name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct IkeIdentity(String);

impl TryFrom<String> for IkeIdentity {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim();
        let is_allowed = |it: char| it.is_alphanumeric() || " .-_@:=,+/'()&".contains(it);
        ensure!(
            (1..=255).contains(&text.len())
                && text.replace(NUMBER, "").chars().all(is_allowed)
                && (text.contains('=') || !text.contains(' ')),
            "{text:?} is not an identity: give an address, a name like tester.example.net, an e-mail \
             address, or a distinguished name like \"O=Lab, CN=tester\""
        );
        Ok(Self(text.to_owned()))
    }
}

impl IkeIdentity {
    pub fn is_numbered(&self) -> bool {
        self.0.contains(NUMBER)
    }

    /// That of the tunnel with this `index`, from 0.
    pub fn of(&self, index: u32) -> String {
        self.0.replace(NUMBER, &(index + 1).to_string())
    }

    /// What strongSwan takes for those of all tunnels.
    pub fn pattern(&self) -> String {
        let part = |part: &str| match (part.rsplit_once(NUMBER), part.split_once('=')) {
            (None, _) => part.to_owned(),
            (_, Some((kind, _))) => format!("{kind}=*"),
            (Some((_, ending)), None) => format!("*{ending}"),
        };
        Vec::from_iter(self.0.split(',').map(part)).join(",")
    }
}

/// As strongSwan writes them, the preferred one first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "OneOrMore", into = "String")]
pub struct Proposals(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "proposals like \"aes256-sha256-modp2048\", or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TryFrom<OneOrMore> for Proposals {
    type Error = anyhow::Error;

    fn try_from(written: OneOrMore) -> Result<Self> {
        let text = match written {
            OneOrMore::One(text) => text,
            OneOrMore::More(list) => list.join(","),
        };
        let all = Vec::from_iter(text.split(',').map(|one| one.trim().to_ascii_lowercase()));
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        ensure!(
            all.len() <= MAX_PROPOSALS
                && all.iter().all(|one| one.len() <= 255 && one.split('-').all(is_word)),
            "write up to {MAX_PROPOSALS} proposals as strongSwan does, like \"aes256-sha256-modp2048\""
        );
        Ok(Self(all))
    }
}

impl From<Proposals> for String {
    fn from(proposals: Proposals) -> Self {
        proposals.to_string()
    }
}

impl fmt::Display for Proposals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join(","))
    }
}

/// In whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SecondsOrText", into = "u64")]
pub struct Lifetime(pub Duration);

#[derive(Deserialize)]
#[serde(untagged, expecting = "seconds, or a time like \"1h\"")]
enum SecondsOrText {
    Seconds(u64),
    Text(String),
}

impl TryFrom<SecondsOrText> for Lifetime {
    type Error = anyhow::Error;

    fn try_from(written: SecondsOrText) -> Result<Self> {
        let seconds = match written {
            SecondsOrText::Seconds(seconds) => Some(seconds),
            SecondsOrText::Text(text) => text
                .parse()
                .ok()
                .or(humantime::parse_duration(&text).ok().map(|time| time.as_secs())),
        };
        let seconds = seconds.filter(|seconds| (2..=31 * 86_400).contains(seconds));
        seconds
            .map(|it| Self(Duration::from_secs(it)))
            .context("give a lifetime from 2 s to 31 days, like 3600 or \"1h\"")
    }
}

impl From<Lifetime> for u64 {
    fn from(lifetime: Lifetime) -> Self {
        lifetime.0.as_secs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_numbered_and_stays_one_value() {
        for (text, third, pattern) in [
            ("t{n}.lab.test", "t3.lab.test", "*.lab.test"),
            ("user{n}@lab.test", "user3@lab.test", "*@lab.test"),
            ("O=Lab, CN=t{n}", "O=Lab, CN=t3", "O=Lab, CN=*"),
            ("192.0.2.1", "192.0.2.1", "192.0.2.1"),
        ] {
            let identity = IkeIdentity::try_from(text.to_owned()).unwrap();
            assert_eq!([identity.of(2), identity.pattern()], [third, pattern]);
        }
        for text in ["", "a\nb", "a\"b", "a } b", "%any", "*.lab.test", "a#b", "a b", "$(x)"] {
            assert!(IkeIdentity::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
