//! The initializers and Constant nodes of an ONNX model.

use super::listing::{Listing, Scope, Sparse, Weight};
use crate::codec::onnx::Onnx;
use crate::codec::typed_field::{TypedField, TypedFieldScan, ValueType};
use crate::codec::{Format, ListRule, Located, Stored, last_string};
use crate::schema::onnx::fields::{
    attribute_proto as attribute, function_proto as function, graph_proto as graph, model_proto as model,
    node_proto as node, sparse_tensor_proto as sparse, tensor_proto as tensor, training_info_proto as training,
};
use crate::tensor::{DType, Dims, Result, invalid};
use crate::wire::{Fields, Merged, WireType};

/// The attributes in which a Constant holds plain values: their field, their dtype and their rank.
static PLAIN_VALUES: [(TypedField, DType, usize); 6] = [
    (TypedField { number: attribute::F, name: "value_float", value_type: ValueType::Float }, DType::Float32, 0),
    (TypedField { number: attribute::FLOATS, name: "value_floats", value_type: ValueType::Float }, DType::Float32, 1),
    (TypedField { number: attribute::I, name: "value_int", value_type: ValueType::WIDE }, DType::Int64, 0),
    (TypedField { number: attribute::INTS, name: "value_ints", value_type: ValueType::WIDE }, DType::Int64, 1),
    (TypedField { number: attribute::S, name: "value_string", value_type: ValueType::String }, DType::String, 0),
    (TypedField { number: attribute::STRINGS, name: "value_strings", value_type: ValueType::String }, DType::String, 1),
];

/// Lists the tensors of a serialized `ModelProto`.
pub fn read(bytes: &[u8]) -> Result<Vec<Weight<'_>>> {
    let (mut listing, mut has_graph, mut fields) = (Listing::default(), false, Fields::new(bytes));
    while let Some(field) = fields.read()? {
        match field.number {
            model::GRAPH => {
                has_graph = true;
                read_graph(field.message()?, &Scope::top("", true), &mut listing)?;
            }
            model::FUNCTIONS => {
                let body = field.message()?;
                let scope = &Scope::top(&last_string(body, function::NAME)?, false);
                body.for_each(function::NODE, |node| read_node(node.message()?, scope, &mut listing))?;
            }
            model::TRAINING_INFO => {
                for number in [training::INITIALIZATION, training::ALGORITHM] {
                    let scope = &Scope::top("training", false);
                    field.message()?.for_each(number, |graph| read_subgraph(graph.message()?, scope, &mut listing))?;
                }
            }
            _ => {}
        }
    }
    if !has_graph {
        return Err(invalid!("the file is truncated, or not an ONNX model: its {} bytes hold no graph", bytes.len()));
    }
    Ok(listing.finish())
}

fn read_subgraph<'a>(graph: Fields<'a>, parent: &Scope, listing: &mut Listing<'a>) -> Result<()> {
    read_graph(graph, &parent.nested(&last_string(graph, graph::NAME)?)?, listing)
}

fn read_graph<'a>(graph: Fields<'a>, scope: &Scope, listing: &mut Listing<'a>) -> Result<()> {
    let mut fields = graph;
    while let Some(field) = fields.read()? {
        if field.number == graph::INITIALIZER {
            let tensor = field.message()?;
            listing.add(scope, &[&Onnx.read_name(tensor)?], Onnx.locate_tensor(tensor.into()))?;
        } else if field.number == graph::SPARSE_INITIALIZER {
            let tensor = Merged::from(field.message()?);
            listing.add_sparse(
                scope,
                &[&*last_string(tensor.child(sparse::VALUES), tensor::NAME)?],
                read_sparse(tensor),
            )?;
        }
    }
    graph.for_each(graph::NODE, |node| read_node(node.message()?, scope, listing))
}

fn read_node<'a>(node: Fields<'a>, scope: &Scope, listing: &mut Listing<'a>) -> Result<()> {
    if &*last_string(node, node::OP_TYPE)? == "Constant" && matches!(&*last_string(node, node::DOMAIN)?, "" | "ai.onnx")
    {
        let name = &*last_string(node, node::OUTPUT)?;
        return node.for_each(node::ATTRIBUTE, |value| read_constant(value.message()?, scope, name, listing));
    }
    node.for_each(node::ATTRIBUTE, |attribute| {
        Merged::from(attribute.message()?).for_each(|field| match field.number {
            attribute::G | attribute::GRAPHS => read_subgraph(field.message()?, scope, listing),
            _ => Ok(()),
        })
    })
}

fn read_constant<'a>(value: Fields<'a>, scope: &Scope, name: &str, listing: &mut Listing<'a>) -> Result<()> {
    // In a function, a Constant may stand for an attribute of each caller.
    if !last_string(value, attribute::REF_ATTR_NAME)?.is_empty() {
        return Ok(());
    }
    let (kind, value) = (&*last_string(value, attribute::NAME)?, Merged::from(value));
    match (kind, PLAIN_VALUES.iter().find(|(list, ..)| list.name == kind)) {
        ("value", _) => listing.add(scope, &[name], Onnx.locate_tensor(value.child(attribute::T))),
        ("sparse_value", _) => listing.add_sparse(scope, &[name], read_sparse(value.child(attribute::SPARSE_TENSOR))),
        (_, Some((list, dtype, rank))) => listing.add(scope, &[name], read_plain(value, list, *dtype, *rank)),
        _ => Ok(()),
    }
}

fn read_plain<'a>(value: Merged<'a>, list: &'static TypedField, dtype: DType, rank: usize) -> Result<Located<'a>> {
    let (mut scan, mut dims) = (TypedFieldScan::default(), Dims::default());
    value.for_each_with_rest(|field, rest| scan.note(&[list], value, &field, rest))?;
    let runs = scan.into_occurrences(dtype, list)?;
    if rank == 1 {
        dims.push(runs.map_or(Ok(0), |runs| runs.count_values())? as i64)?;
    }
    // Writers built on the proto3 schema leave out a scalar that is zero.
    Stored::listed(dtype, dims, list, runs, ListRule::Fill).map(Located::Inline)
}

fn read_sparse(tensor: Merged<'_>) -> Result<(Located<'_>, Option<Box<Sparse<'_>>>)> {
    let mut dims = Dims::default();
    tensor.for_each(|field| match field.number {
        sparse::DIMS => dims.push_run(field.run(WireType::Varint)?),
        _ => Ok(()),
    })?;
    let sparse = Sparse { indices: Onnx.locate_tensor(tensor.child(sparse::INDICES))?, shape: dims.into_shape()? };
    Ok((Onnx.locate_tensor(tensor.child(sparse::VALUES))?, Some(Box::new(sparse))))
}
