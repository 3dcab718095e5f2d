//! The plain dialect's JSON: an echo of what is accepted is standard JSON, and reads back as the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire_fuzz::plain::{echo, read, signatures};

fuzz_target!(|body: &[u8]| {
    for signature in signatures() {
        let echo_of = |body: &[u8]| echo(&read(body, "application/json", "", &signature)?);
        // Nulls that were filled in could take a large reply past the limit.
        if let Some(reply) = echo_of(body).filter(|reply| signature.inputs.is_none() && reply.len() < 10_000) {
            assert_eq!(echo_of(&reply), Some(reply));
        }
    }
});
