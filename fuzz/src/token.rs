//! Tokens. An input is tried as the text, and as the bytes under a correct checksum, which a
//! fuzzer would never hit upon.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use squall_protocol::access::Token;
use squall_transport::{decode_token, encode_token};

use crate::samples::{encode, samples};

pub fn run(input: &[u8]) -> bool {
    let summed = [input, &blake3::hash(input).as_bytes()[..4]].concat();
    let wrapped = format!("squall1_{}", BASE64_URL_SAFE_NO_PAD.encode(summed));
    read(&String::from_utf8_lossy(input)) | read(&wrapped)
}

fn read(text: &str) -> bool {
    let Ok(token) = decode_token(text) else { return false };
    assert_eq!(decode_token(&encode_token(&token)), Ok(token));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let forms = |token| [encode(token), encode_token(token).into_bytes()];
    samples::<Token>().iter().flat_map(forms).collect()
}
