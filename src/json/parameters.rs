//! The parameters of a request or of a tensor.

use super::{Allowance, Members, Value, ValueType, number};
use crate::codec::{Parameter, Parameters};
use crate::tensor::{Result, invalid};
use crate::transport;

/// The members of `object`, and `others`: keys beside it that the protocol does not define, which
/// would otherwise be lost.
pub fn read_parameters<'a>(
    object: Option<Value<'a>>,
    others: Members<'a>,
    allowance: &mut Allowance,
) -> transport::Result<Parameters> {
    let mut parameters = Parameters::new();
    let members = object.map(Value::members).transpose().map_err(|error| error.within("\"parameters\""))?;
    for (key, value) in members.into_iter().flatten().chain(others) {
        allowance.hold(2 * size_of::<(String, Parameter)>() + key.len() + value.size())?;
        let parameter = value.parameter_or_json().map_err(|error| error.in_tensor("parameter", &key))?;
        if parameters.insert(key.to_string(), parameter).is_some() {
            return Err(invalid!("parameter {key:?} is given twice").into());
        }
    }
    Ok(parameters)
}

impl Value<'_> {
    /// A value that is neither a list nor an object. No number is changed to make it fit.
    pub fn parameter(self) -> Result<Parameter> {
        let json = self.json();
        let found = match self.value_type() {
            ValueType::Null => Some(Parameter::Unset),
            ValueType::Bool => Some(Parameter::Bool(json == b"true")),
            ValueType::String => Some(Parameter::Text(self.text()?.into())),
            _ if number::is_written_as_integer(json) => {
                self.integer().map(Parameter::Int).or_else(|_| self.integer().map(Parameter::UInt)).ok()
            }
            _ => self.number(number::float::<f64>).map(Parameter::Float),
        };
        found.ok_or_else(|| self.expected("a parameter that is a bool, a string, or a number that fits 64 bits"))
    }

    /// Like [`Self::parameter`], but a list or an object is kept as its JSON.
    pub fn parameter_or_json(self) -> Result<Parameter> {
        match self.value_type() {
            ValueType::List | ValueType::Object => {
                self.check().map(|()| Parameter::Text(String::from_utf8_lossy(self.json()).into()))
            }
            _ => self.parameter(),
        }
    }
}
