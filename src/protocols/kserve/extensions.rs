//! What Triton's parameters ask of an inference call: tensors in shared memory, classes, and sequences.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;

use super::classes;
use super::config::max_batch_size;
use super::regions::switched_on;
use crate::codec::kserve::{read_raw, type_of};
use crate::codec::{Direction, Header, Parameter, Parameters};
use crate::protocols::common::{Host, RequestContext};
use crate::scheduler::Model;
use crate::tensor::{Array, Arrays, DType, Data, Dims, Shape, total_size};
use crate::transport::shared_memory::Span;
use crate::transport::{Result, Status, own_arrays, status};

pub const IS_FINAL: &str = "triton_final_response";
pub const REGION: &str = "shared_memory_region";
pub const OFFSET: &str = "shared_memory_offset";
pub const BYTE_SIZE: &str = "shared_memory_byte_size";
/// Our extension. Naming an output for shared memory would filter out the others, unless one has this parameter.
pub const ALL_OUTPUTS: &str = "tensorwire_all_outputs";
const CLASS_COUNT: &str = "classification";

/// Sequences would need calls to keep their order and their worker, which the scheduler does not promise.
pub fn refuse_sequences(header: &Header) -> Result<()> {
    let is_set = |key: &&str| match header.parameters.get(*key) {
        None | Some(Parameter::Unset | Parameter::Bool(false) | Parameter::Int(0) | Parameter::UInt(0)) => false,
        Some(Parameter::Text(text)) => !text.is_empty(),
        Some(_) => true,
    };
    match ["sequence_id", "sequence_start", "sequence_end"].into_iter().find(is_set) {
        Some(key) => Err(Status::unimplemented(format!("sequences are not supported, and the request sets {key}"))),
        None => Ok(()),
    }
}

/// An input whose parameters say where in shared memory its elements lie.
pub struct SharedInput {
    pub name: String,
    pub dtype: DType,
    pub dims: Dims,
    pub parameters: Parameters,
}

/// Adds copies of the shared inputs to the others. The call pays for them as if they had been sent.
pub fn read_shared(
    context: &mut RequestContext,
    model: &Model,
    shared: Vec<SharedInput>,
    inputs: &mut Arrays,
) -> Result<()> {
    if shared.is_empty() {
        return Ok(());
    }
    context.lease.charge_to(&model.share)?;
    let (limit, mut size) = (context.host.decoded_limit(), total_size(inputs));
    let mut names: foldhash::HashSet<String> = inputs.iter().map(|(name, _)| name.clone()).collect();
    for SharedInput { name, dtype, dims, parameters } in shared {
        if !names.insert(name.clone()) {
            return Err(Status::invalid_argument(format!("input {name:?} occurs twice")));
        }
        let in_input = |failure| about("input", &name, failure);
        let span = span(&context.host, &parameters).map_err(in_input)?;
        size = size.saturating_add(span.len);
        limit.check("the decoded request", size)?;
        context.lease.grow(span.len)?;
        let bytes = span.read().map_err(in_input)?;
        let stored = read_raw(dtype, dims, "shared memory", &bytes).map_err(|error| error.in_tensor("input", &name))?;
        inputs.extend(own_arrays(&[(&name, stored)], &bytes, Direction::Request, limit, &mut context.lease)?);
    }
    Ok(())
}

/// The form in which a request wants its outputs.
#[derive(Default)]
pub struct OutputForms(BTreeMap<String, OutputForm>);

enum OutputForm {
    Classes(usize),
    Shared(Span),
    /// Written by an earlier reply of a stream, which the client may not have read yet.
    SharedAndFull,
}

/// An output that has been written to shared memory.
pub struct SharedOutput {
    pub name: String,
    pub datatype: &'static str,
    pub shape: Shape,
    /// Among all the outputs.
    pub index: usize,
}

impl OutputForms {
    pub fn read(host: &Host, header: &mut Header) -> Result<Self> {
        if header.output_parameters.values().any(|parameters| parameters.contains_key(ALL_OUTPUTS)) {
            header.outputs.clear();
        }
        let form = |parameters: &Parameters| match (natural(parameters, CLASS_COUNT)?, is_shared(parameters)) {
            (Some(1..), true) => Err(Status::invalid_argument("its classes cannot be written to shared memory")),
            (Some(count @ 1..), false) => Ok(Some(OutputForm::Classes(count.try_into().unwrap_or(usize::MAX)))),
            (_, true) => span(host, parameters).map(OutputForm::Shared).map(Some),
            (_, false) => Ok(None),
        };
        let mut forms = Self::default();
        for (name, parameters) in &header.output_parameters {
            let form = form(parameters).map_err(|failure| about("output", name, failure))?;
            forms.0.extend(form.map(|form| (name.clone(), form)));
        }
        // The handler gets the rest.
        header.output_parameters.retain(|_, parameters| {
            parameters.retain(|key, _| ![CLASS_COUNT, ALL_OUTPUTS, REGION, OFFSET, BYTE_SIZE].contains(&&**key));
            !parameters.is_empty()
        });
        Ok(forms)
    }

    /// Replaces scores by their classes, and moves to shared memory what belongs there.
    pub fn apply(&mut self, host: &Host, model: &Model, outputs: &mut Arrays) -> Result<Vec<SharedOutput>> {
        let mut shared = Vec::new();
        if self.0.is_empty() {
            return Ok(shared);
        }
        for (index, (name, array)) in mem::take(outputs).into_iter().enumerate() {
            let in_output = |failure| about("output", &name, failure);
            let array = match self.0.get_mut(&name) {
                None => array,
                Some(&mut OutputForm::Classes(count)) => {
                    let labels = model.class_labels.get(&name).map_or(&[][..], Vec::as_slice);
                    let has_rows = max_batch_size(model) > 0;
                    classes::highest(&array, count, has_rows, labels, host.decoded_limit()).map_err(in_output)?
                }
                Some(form) => {
                    let OutputForm::Shared(span) = mem::replace(form, OutputForm::SharedAndFull) else {
                        let cause = "a second reply would overwrite the first in shared memory";
                        return Err(in_output(Status::failed_precondition(cause)));
                    };
                    let datatype = type_of(array.dtype).map_err(status::unwritable).map_err(in_output)?.code;
                    span.write(&raw_bytes(&array)).map_err(in_output)?;
                    shared.push(SharedOutput { name, datatype, shape: array.shape, index });
                    continue;
                }
            };
            outputs.push((name, array));
        }
        Ok(shared)
    }
}

/// Whether a tensor with these parameters is meant to be in shared memory.
pub fn is_shared(parameters: &Parameters) -> bool {
    [REGION, OFFSET, BYTE_SIZE].iter().any(|key| parameters.contains_key(*key))
}

fn span(host: &Host, parameters: &Parameters) -> Result<Span> {
    let regions = switched_on(host)?;
    let (Some(Parameter::Text(name)), Some(len)) = (parameters.get(REGION), natural(parameters, BYTE_SIZE)?) else {
        return Err(Status::invalid_argument(format!("shared memory needs a name in {REGION}, and {BYTE_SIZE}")));
    };
    Span::new(regions.find(name)?, natural(parameters, OFFSET)?.unwrap_or(0), len)
}

fn natural(parameters: &Parameters, key: &str) -> Result<Option<u64>> {
    match parameters.get(key) {
        None => Ok(None),
        Some(&Parameter::Int(number @ 0..)) => Ok(Some(number as u64)),
        Some(&Parameter::UInt(number)) => Ok(Some(number)),
        Some(_) => Err(Status::invalid_argument(format!("{key} must be an integer, and not negative"))),
    }
}

fn about(role: &str, name: &str, failure: Status) -> Status {
    Status::new(failure.code(), format!("{role} {name:?}: {}", failure.message()))
}

/// The elements as the protocol has them outside its typed lists.
pub fn raw_bytes(array: &Array) -> Bytes {
    match &array.data {
        Data::Numbers(bytes) => bytes.clone(),
        Data::Strings(strings) => {
            let mut raw = Vec::new();
            for string in strings.iter() {
                raw.extend((string.len() as u32).to_le_bytes());
                raw.extend_from_slice(string);
            }
            raw.into()
        }
    }
}
