//! Prints the seconds in which our reader, and then jiter, turn the JSON list on standard input
//! into float32. `run_http.py` runs it.

use std::io::{Read, stdin};
use std::time::Instant;

use jiter::{Jiter, Peek};
use tensorwire::json::{Allowance, Column, Value};
use tensorwire::tensor::{DType, Data};
use tensorwire::transport::{Lease, Limit};

fn ours(body: &[u8]) -> Vec<u8> {
    let [list] = Value::document(body).unwrap().fields(["instances"]).unwrap();
    let (mut column, mut lease) = (Column::new(DType::Float32), Lease::default());
    let limit = Limit { bytes: usize::MAX, option: "" };
    let shape = column.push("x", list.unwrap(), &mut Allowance::new(limit, &mut lease)).unwrap();
    let Data::Numbers(bytes) = column.into_array(shape).unwrap().data else { unreachable!() };
    bytes.into()
}

/// At its best: in one pass, with the size known beforehand, no check of the shape, and rounding twice.
fn with_jiter(body: &[u8], size: usize) -> Vec<u8> {
    fn read(jiter: &mut Jiter, peek: Peek, out: &mut Vec<u8>) {
        let mut next = if peek == Peek::Array { jiter.known_array().unwrap() } else { unreachable!() };
        while let Some(peek) = next {
            match peek {
                Peek::Array => read(jiter, peek, out),
                _ => out.extend_from_slice(&(jiter.known_float(peek).unwrap() as f32).to_le_bytes()),
            }
            next = jiter.array_step().unwrap();
        }
    }
    let (mut jiter, mut out) = (Jiter::new(body).with_allow_inf_nan(), Vec::with_capacity(size));
    jiter.next_object().unwrap();
    let peek = jiter.peek().unwrap();
    read(&mut jiter, peek, &mut out);
    out
}

fn main() {
    let mut body = Vec::new();
    stdin().read_to_end(&mut body).unwrap();
    let expected = ours(&body);
    assert!(with_jiter(&body, expected.len()) == expected);
    let readers: [&dyn Fn() -> Vec<u8>; 2] = [&|| ours(&body), &|| with_jiter(&body, expected.len())];
    let mut times = [(); 2].map(|()| Vec::new());
    for _ in 0..101 {
        for (read, times) in readers.iter().zip(&mut times) {
            let start = Instant::now();
            std::hint::black_box(read());
            times.push(start.elapsed());
        }
    }
    for mut times in times {
        times.sort();
        println!("{}", times[times.len() / 2].as_secs_f64());
    }
}
