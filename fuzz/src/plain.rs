//! What the targets check of the plain dialect, for models with and without declarations.

use tensorwire::json::Allowance;
use tensorwire::protocols::plain::{Request, read_query, read_request, write_reply};
use tensorwire::scheduler::{Signature, Spec};
use tensorwire::tensor::{Array, DType, Data, Shape};
use tensorwire::transport::{Lease, Limit};

const LIMIT: Limit = Limit { bytes: 1 << 20, option: "the fuzzer's limit" };

/// The first declares nothing.
pub fn signatures() -> [Signature; 3] {
    let spec = |name: &str, dtype, shape: &[Option<usize>], optional| Spec {
        name: name.into(),
        dtype,
        shape: Some(shape.into()),
        optional,
        ..Spec::default()
    };
    let default = Some(Array { dtype: DType::Int8, shape: Shape::new(), data: Data::Numbers(vec![5].into()) });
    let declaring = |specs: Vec<Spec>| Signature {
        inputs: Some(specs.into_iter().map(|spec| (spec.name.clone(), spec)).collect()),
        ..Signature::default()
    };
    let optional = vec![
        Spec { default, ..spec("a", Some(DType::Int8), &[None, None], true) },
        spec("b", Some(DType::String), &[None], true),
        spec("c", Some(DType::Bool), &[], true),
        spec("d", None, &[None, Some(1)], true),
    ];
    [
        Signature::default(),
        declaring(optional),
        declaring(vec![spec("a", Some(DType::Float16), &[None, Some(2)], false)]),
    ]
}

/// The elements of what is accepted fit its shapes.
pub fn read(body: &[u8], content_type: &str, query: &str, signature: &Signature) -> Option<Request> {
    let lease = &mut Lease::default();
    let allowance = &mut Allowance::new(LIMIT, lease);
    let (_, query) = read_query(query, allowance).ok()?;
    let request = read_request(body.to_vec().into(), content_type.as_bytes(), query, signature, allowance).ok()?;
    for (_, array) in &request.inputs {
        match &array.data {
            Data::Numbers(bytes) => assert_eq!(bytes.len(), array.count() * array.dtype.size()),
            Data::Strings(strings) => assert_eq!(strings.iter().count(), array.count()),
        }
    }
    Some(request)
}

/// The reply of a model that returns its inputs. It is standard JSON.
pub fn echo(request: &Request) -> Option<Vec<u8>> {
    let mut reply = Vec::new();
    write_reply(&mut reply, &request.inputs, request.records).ok()?;
    serde_json::from_slice::<serde_json::Value>(&reply).unwrap();
    Some(reply)
}
