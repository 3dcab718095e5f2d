//! The functions behind `tensorwire.protobuf.json_format` and `text_format`.

use std::cell::RefCell;

use foldhash::HashMap;
use pyo3::exceptions::{PyException, PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::convert::json::{ObjectInput, ObjectOutput, passed_through};
use super::convert::{copy_for, from_python, link_extensions, require_message};
use super::cpython::{Object, ObjectResult, Payload, catching, locked, new_lock_id};
use super::registry::{message_of, wrap_message};
use crate::message::format::{self, Cause, Resolver, json, text};
use crate::message::{MessageType, Node, Place, Rc, Value};

pyo3::create_exception!(
    tensorwire._native.message,
    FormatError,
    PyException,
    "Its arguments are the cause, the text, the line and the column."
);

fn exception(error: Box<format::FormatError>) -> PyErr {
    let (text, (line, column)) = (error.to_string(), error.position.unzip());
    let cause = match error.cause {
        Cause::Invalid if error.is_in_field() => "field",
        Cause::Invalid => "message",
        Cause::UnknownEnumName => "enum",
        Cause::UnknownType => "type",
        Cause::Wire => "wire",
        Cause::Binding(error) => return *error.downcast().expect("only a PyErr is passed through"),
    };
    FormatError::new_err((cause, text, line, column))
}

/// Asks a Python function for a message of the type with a full name, once for each name.
struct Finder<'py> {
    find: Object<'py>,
    found: RefCell<HashMap<String, Option<&'static MessageType>>>,
}

impl Resolver for Finder<'_> {
    fn message_type(&self, full_name: &str) -> format::Result<Option<&'static MessageType>> {
        if let Some(&ty) = self.found.borrow().get(full_name) {
            return Ok(ty);
        }
        let ty = message_of(&self.find.call1((full_name,)).map_err(passed_through)?).map(|node| node.ty);
        self.found.borrow_mut().insert(full_name.into(), ty);
        Ok(ty)
    }

    fn link_extensions(&self, ty: &'static MessageType) -> format::Result<()> {
        link_extensions(self.find.py(), ty).map_err(passed_through)
    }
}

fn with_message<'py, R>(
    message: &Object<'py>,
    find: Object<'py>,
    work: impl FnOnce(&Rc<Node>, &dyn Resolver) -> format::Result<R>,
) -> PyResult<R> {
    let node = message_of(message).ok_or_else(|| PyTypeError::new_err("expected one of tensorwire's messages"))?;
    let finder = Finder { find, found: RefCell::default() };
    catching(|| locked(message.py(), node.lock_id(), || work(node, &finder)).map_err(exception))
}

fn string<'py>(py: Python<'py>, text: &str) -> ObjectResult<'py> {
    PyString::from_bytes(py, text.as_bytes()).map(Bound::into_any)
}

/// Gives text if there is a `layout` of indent, `sort_keys` and `ensure_ascii`, and otherwise dicts and lists.
#[pyfunction]
fn print_json<'py>(
    message: &Object<'py>,
    find: Object<'py>,
    flags: (bool, bool, bool, bool),
    layout: Option<(Option<String>, bool, bool)>,
) -> ObjectResult<'py> {
    let (py, (proto_names, enums_as_numbers, with_defaults, unquote_int64)) = (message.py(), flags);
    with_message(message, find, |node, resolver| {
        let options = json::PrintOptions { resolver, proto_names, enums_as_numbers, with_defaults, unquote_int64 };
        let Some((indent, sort_keys, ensure_ascii)) = layout else {
            let mut out = ObjectOutput::new(py);
            return json::print(node, &options, &mut out).map(|()| out.finish());
        };
        let mut out = json::Writer::new(json::Layout { indent, sort_keys, ensure_ascii });
        json::print(node, &options, &mut out)?;
        string(py, &out.finish()).map_err(passed_through)
    })
}

#[pyfunction]
fn parse_json<'py>(
    message: &Object<'py>,
    find: Object<'py>,
    value: Object<'py>,
    is_text: bool,
    ignore_unknown_fields: bool,
    max_depth: usize,
) -> PyResult<()> {
    let text: Option<&str> = is_text.then(|| value.extract()).transpose()?;
    with_message(message, find, |node, resolver| {
        let options = json::ParseOptions { resolver, ignore_unknown_fields, max_depth };
        match text {
            Some(text) => json::parse_text(node, text, &options),
            None => json::parse(node, ObjectInput(value.clone()), &options),
        }
    })
}

/// With `only`, prints a value of the field with that number, with its name or without.
#[pyfunction]
fn print_text<'py>(
    message: &Object<'py>,
    find: Object<'py>,
    flags: [bool; 8],
    indent: usize,
    formatter: Option<Object<'py>>,
    only: Option<(u32, Object<'py>, bool)>,
) -> ObjectResult<'py> {
    let py = message.py();
    let format = |copy: Rc<Node>, indent: usize| {
        let own = Node::new(copy.ty, new_lock_id());
        own.merge_copy(copy.snapshot(own.place())?);
        let text = wrap_message(py, own).and_then(|own| formatter.as_ref().map(|f| f.call1((own, indent))).transpose());
        text.and_then(|text| text.map_or(Ok(None), |text| text.extract())).map_err(passed_through)
    };
    let text = with_message(message, find, |node, resolver| {
        let options = text::PrintOptions {
            resolver: Some(resolver),
            formatter: formatter.is_some().then_some(&format),
            indent,
            as_utf8: flags[0],
            as_one_line: flags[1],
            use_short_repeated_primitives: flags[2],
            pointy_brackets: flags[3],
            use_index_order: flags[4],
            use_field_number: flags[5],
            print_unknown_fields: flags[6],
            force_colon: flags[7],
            like_upb: false,
        };
        let Some((number, value, with_name)) = only else { return text::print(node, &options) };
        let field = node.ty.field_numbered(number).ok_or_else(|| passed_through(PyKeyError::new_err(number)))?;
        let value: PyResult<Value> = match field.message {
            Some(ty) => require_message(ty, &value).and_then(|source| copy_for(py, &source, Place::default())),
            None => from_python(field, &value),
        };
        text::print_field(field, &value.map_err(passed_through)?, with_name, &options)
    })?;
    string(py, &text)
}

#[pyfunction]
fn parse_text<'py>(
    message: &Object<'py>,
    find: Object<'py>,
    text: &str,
    flags: (bool, bool, bool, bool),
    max_depth: usize,
) -> PyResult<()> {
    let (overwrites, allow_unknown_extension, allow_field_number, allow_unknown_field) = flags;
    with_message(message, find, |node, resolver| {
        let options = text::ParseOptions {
            resolver,
            overwrites,
            allow_unknown_extension,
            allow_unknown_field,
            allow_field_number,
            max_depth,
        };
        text::parse(node, text, &options)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("FormatError", module.py().get_type::<FormatError>())?;
    module.add_function(wrap_pyfunction!(print_json, module)?)?;
    module.add_function(wrap_pyfunction!(parse_json, module)?)?;
    module.add_function(wrap_pyfunction!(print_text, module)?)?;
    module.add_function(wrap_pyfunction!(parse_text, module)?)
}
