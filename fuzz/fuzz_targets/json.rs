//! The JSON bodies of all three dialects, and the reader against serde_json and against the writer.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Direction;
use tensorwire::codec::onnx::Onnx;
use tensorwire::json::{Allowance, Column, ElementWriter, StringForm, Value};
use tensorwire::protocols::kserve::{generate, http as kserve};
use tensorwire::protocols::onnx::http as onnx;
use tensorwire::protocols::tfserving::http as tfserving;
use tensorwire::scheduler::Signature;
use tensorwire::tensor::{Array, DType, Data};
use tensorwire::transport::{Lease, Limit, decode_arrays};

const LIMIT: Limit = Limit { bytes: 1 << 20, option: "the fuzzer's limit" };

fuzz_target!(|body: &[u8]| {
    if serde_json::from_slice::<serde_json::Value>(body).is_ok() {
        let verdict = Value::document(body).and_then(Value::check);
        assert!(verdict.as_ref().err().is_none_or(|error| error.to_string().contains("deeper")), "{verdict:?}");
    }
    if let Ok(text) = str::from_utf8(body) {
        check_float32(text);
    }
    let (lease, mut arrays) = (&mut Lease::default(), Vec::new());
    if let Ok(request) = tfserving::Request::read(body, &mut Allowance::new(LIMIT, lease)) {
        let inputs = request.read_inputs(|_| None, || Ok("x"), &mut Allowance::new(LIMIT, lease));
        arrays.extend(inputs.into_iter().flatten());
    }
    if let Ok((message, _)) = onnx::to_protobuf(body, &mut Allowance::new(LIMIT, lease)) {
        let request = decode_arrays(&Onnx, Direction::Request, &message, LIMIT, lease);
        arrays.extend(request.into_iter().flat_map(|request| request.arrays));
    }
    let request = generate::read_body(body, &Signature::default(), &mut Allowance::new(LIMIT, lease));
    arrays.extend(request.into_iter().flat_map(|(_, inputs)| inputs));
    drop(tfserving::read_examples(body, &mut Allowance::new(LIMIT, lease)));
    let json_length = body.iter().position(|&byte| byte == 0).unwrap_or(body.len());
    let request = kserve::read_request(&body.to_vec().into(), json_length, &mut Allowance::new(LIMIT, lease));
    arrays.extend(request.into_iter().flat_map(|request| request.inputs));
    arrays.iter().for_each(|(_, array)| check(array));
});

fn check_float32(number: &str) {
    let is_json = serde_json::from_str::<f64>(number).is_ok();
    let Some(expected) = number.parse().ok().filter(|number: &f32| is_json && number.is_finite()) else { return };
    let (text, mut column, lease) = (format!("[{number}]"), Column::new(DType::Float32), &mut Lease::default());
    let shape = column.push("x", Value::document(text.as_bytes()).unwrap(), &mut Allowance::new(LIMIT, lease));
    let array = column.into_array(shape.unwrap()).unwrap();
    assert!(matches!(array.data, Data::Numbers(bytes) if bytes == expected.to_le_bytes()[..]));
}

/// The elements fit the shape, and survive being written and read again.
fn check(array: &Array) {
    match &array.data {
        Data::Numbers(bytes) => assert_eq!(bytes.len(), array.count() * array.dtype.size()),
        Data::Strings(strings) => assert_eq!(strings.iter().count(), array.count()),
    }
    let Some(text) = written(array) else { return };
    let (mut column, lease) = (Column::new(array.dtype), &mut Lease::default());
    let allowance = &mut Allowance::new(Limit { bytes: usize::MAX, ..LIMIT }, lease);
    let shape = column.push("x", Value::document(&text).unwrap(), allowance).unwrap();
    let again = column.into_array(shape).unwrap();
    assert_eq!(written(&again).as_ref(), Some(&text));
    if let (Data::Numbers(first), Data::Numbers(second)) = (&array.data, &again.data) {
        assert!(first == second || text.contains(&b'N'));
    }
}

fn written(array: &Array) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    ElementWriter::new(array, StringForm::TextOrWrapped).ok()?.write(&mut text, &[array.count()]).unwrap();
    Some(text)
}
