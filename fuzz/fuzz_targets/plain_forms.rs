//! The plain dialect's forms, queries and bodies without a type: any bytes are read or refused, and a file arrives whole.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::tensor::Data;
use tensorwire_fuzz::plain::{echo, read, signatures};

const MULTIPART: &str = "multipart/form-data; boundary=B";
const OPENING: &[u8] = b"--B\r\nContent-Disposition: form-data; name=\"";

fuzz_target!(|data: &[u8]| {
    let form = |rest: &[u8]| [OPENING, rest, data, b"\r\n--B--"].concat();
    let signatures = signatures();
    for signature in &signatures {
        let requests = [
            read(data, MULTIPART, "", signature),
            read(&form(b""), MULTIPART, "", signature),
            read(&form(b"a\"\r\n\r\n"), MULTIPART, "", signature),
            read(data, "application/x-www-form-urlencoded", "", signature),
            read(b"file", "image/png", &String::from_utf8_lossy(data), signature),
        ];
        requests.iter().flatten().for_each(|request| drop(echo(request)));
    }
    let encoded: String = data.iter().map(|byte| format!("%{byte:02x}")).collect();
    let mut bodies = vec![(format!("b={encoded}").into_bytes(), "application/x-www-form-urlencoded")];
    if !data.windows(5).any(|window| window == b"\r\n--B") {
        bodies.push((form(b"b\"; filename=\"f\"\r\n\r\n"), MULTIPART));
    }
    for (body, content_type) in bodies.into_iter().filter(|_| data.len() < 100_000) {
        let inputs = read(&body, content_type, "", &signatures[1]).unwrap().inputs;
        assert!(matches!(&inputs[0].1.data, Data::Strings(strings) if strings.iter().eq([data])));
    }
});
