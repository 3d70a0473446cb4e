//! A token as one word that survives a shell, a URL and a chat window.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use squall_protocol::access::Token;

use crate::{Error, Result};

const PREFIX: &str = "squall";
const FORMAT: u32 = 1;
const CHECKSUM_BYTES: usize = 4;

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::hash(bytes);
    *hash.as_bytes().first_chunk().expect("a hash is longer than a checksum")
}

pub fn encode_token(token: &Token) -> String {
    let mut bytes = postcard::to_stdvec(token).expect("a token is plain data");
    bytes.extend(checksum(&bytes));
    format!("{PREFIX}{FORMAT}_{}", URL_SAFE_NO_PAD.encode(bytes))
}

/// No error repeats the text, which may be most of a secret.
pub fn decode_token(text: &str) -> Result<Token> {
    let refuse = |reason: &str| Error::Unusable(reason.to_owned());
    let (format, body) = (text.trim_start_matches('\u{feff}').trim().strip_prefix(PREFIX))
        .and_then(|rest| rest.split_once('_'))
        .and_then(|(format, body)| Some((format.parse::<u32>().ok()?, body)))
        .ok_or_else(|| refuse("this is not a Squall token: `squall token create` prints one"))?;
    if format > FORMAT {
        return Err(refuse("this token is from a newer release of Squall: upgrade to use it"));
    }
    let bytes = URL_SAFE_NO_PAD.decode(body).unwrap_or_default();
    (bytes.split_last_chunk())
        .filter(|(token, sum)| checksum(token) == **sum)
        .and_then(|(token, _)| postcard::from_bytes(token).ok())
        .ok_or_else(|| refuse("this token is damaged or cut short: copy all of it again"))
}

#[cfg(test)]
mod tests {
    use squall_protocol::TokenId;
    use squall_protocol::access::Hidden;

    use super::*;

    fn token() -> Token {
        Token {
            id: TokenId(7),
            secret: Hidden(vec![1; 16]),
            authority: [2; 32],
            managers: vec!["one.example:7600".into()],
        }
    }

    #[test]
    fn tokens_keep_their_format() {
        let golden =
            &std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/golden/token-1"))
                .unwrap();
        assert_eq!(encode_token(&token()), golden.trim());
        assert_eq!(decode_token(golden), Ok(token()));
    }

    #[test]
    fn a_token_survives_being_saved_by_an_editor() {
        assert_eq!(decode_token(&format!("\u{feff}{}\r\n", encode_token(&token()))), Ok(token()));
    }

    #[test]
    fn any_cut_or_typo_is_noticed() {
        let text = encode_token(&token());
        for at in "squall1_".len()..text.len() {
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            for bad in [&text[..at], &typo] {
                assert!(decode_token(bad).unwrap_err().to_string().contains("damaged"), "{bad}");
            }
        }
    }

    #[test]
    fn other_words_and_newer_tokens_are_told_apart() {
        assert!(decode_token("hello").unwrap_err().to_string().contains("not a Squall token"));
        assert!(decode_token("squall2_AAAA").unwrap_err().to_string().contains("newer release"));
    }
}
