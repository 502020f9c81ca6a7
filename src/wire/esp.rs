//! The ciphers of an ESP tunnel, and what each adds to a packet (RFC 4303).

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::input;

/// Encryption and integrity together, named as in BSDRP's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub enum Cipher {
    /// No encryption and no integrity check.
    Null,
    AesCbc128HmacSha1,
    AesCbc128HmacSha256,
    AesCbc256HmacSha1,
    AesCbc256HmacSha256,
    AesGcm128,
    AesGcm256,
    ChaCha20Poly1305,
}

impl Cipher {
    pub const ALL: [Self; 8] = [
        Self::Null,
        Self::AesCbc128HmacSha1,
        Self::AesCbc128HmacSha256,
        Self::AesCbc256HmacSha1,
        Self::AesCbc256HmacSha256,
        Self::AesGcm128,
        Self::AesGcm256,
        Self::ChaCha20Poly1305,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::AesCbc128HmacSha1 => "aes-cbc-128-hmac-sha1",
            Self::AesCbc128HmacSha256 => "aes-cbc-128-hmac-sha2-256",
            Self::AesCbc256HmacSha1 => "aes-cbc-256-hmac-sha1",
            Self::AesCbc256HmacSha256 => "aes-cbc-256-hmac-sha2-256",
            Self::AesGcm128 => "aes-gcm-128",
            Self::AesGcm256 => "aes-gcm-256",
            Self::ChaCha20Poly1305 => "chacha20-poly1305",
        }
    }
}

impl FromStr for Cipher {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        input::choose("cipher", text, &Self::ALL.map(|cipher| (cipher.name(), cipher)))
    }
}

impl TryFrom<String> for Cipher {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Cipher> for &'static str {
    fn from(cipher: Cipher) -> Self {
        cipher.name()
    }
}

impl fmt::Display for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl JsonSchema for Cipher {
    fn schema_name() -> Cow<'static, str> {
        "Cipher".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": Self::ALL.map(Self::name) })
    }
}
