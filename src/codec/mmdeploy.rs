//! mmdeploy's `Tensor`, `TensorList` and `Reply`. Elements have one encoding: the array's own bytes.

use super::format::{Decoded, Direction, Envelope, Format, Outgoing, unknown_dtype, unsupported};
use super::plan::{ElementEncoding, Plan};
use super::stored::Stored;
use super::text::{last_string, string_of};
use crate::schema::mmdeploy::fields::{reply, tensor, tensor_list};
use crate::tensor::{DType, DTypeOrigin, Dims, FewDims, Result, Tensor, invalid};
use crate::wire::{Fields, Merged, WireType, varint};

const REQUEST: Envelope = Envelope { full_name: "mmdeploy.TensorList", carries: &[], typed_by_default: false };
const RESPONSE: Envelope =
    Envelope { full_name: "mmdeploy.Reply", carries: &["status", "info"], typed_by_default: false };

pub struct MmDeploy;

/// The dtype travels as its numpy name, so it must have one.
fn check_dtype(dtype: DType) -> Result<DType> {
    match dtype.origin() {
        DTypeOrigin::Numpy | DTypeOrigin::MlDtypes if dtype != DType::String => Ok(dtype),
        _ => Err(unsupported(&MmDeploy, dtype)),
    }
}

fn check_dim(dim: i64) -> Result<i32> {
    dim.try_into().map_err(|_| invalid!("dimension {dim} does not fit the int32 of mmdeploy's shape"))
}

impl Format for MmDeploy {
    fn name(&self) -> &'static str {
        "mmdeploy"
    }

    fn tensor_name(&self) -> Option<&'static str> {
        Some("mmdeploy.Tensor")
    }

    fn envelope(&self, direction: Direction) -> Option<&'static Envelope> {
        Some(direction.pick(&REQUEST, &RESPONSE))
    }

    #[inline]
    fn read_tensor<'a>(&self, message: Merged<'a>) -> Result<Stored<'a>> {
        read_named(message, &mut String::new())
    }

    fn read_name(&self, message: Fields) -> Result<String> {
        Ok(last_string(message, tensor::NAME)?)
    }

    #[inline]
    fn write_tensor<'a>(&self, plan: &mut Plan<'a>, name: &str, array: &'a Tensor, _typed: bool) -> Result<()> {
        plan.nonempty(tensor::NAME, name);
        plan.text(tensor::DTYPE, check_dtype(array.dtype)?.name());
        plan.any_elements(tensor::DATA, array, ElementEncoding::Dense)?;
        array.shape.iter().try_for_each(|&dim| check_dim(dim as i64).map(drop))?;
        plan.packed_dims(tensor::SHAPE, &array.shape);
        Ok(())
    }

    fn read<'a>(&self, direction: Direction, mut message: Fields<'a>, decoded: &mut Decoded<'a>) -> Result<()> {
        decoded.take_plain(&mut message, direction.pick(tensor_list::DATA, reply::DATA), read_plain)?;
        while let Some(field) = message.read()? {
            match (direction, field.number) {
                (Direction::Request, tensor_list::DATA) | (Direction::Response, reply::DATA) => {
                    let (entry, mut name) = (field.message()?, String::new());
                    let stored = read_named(entry.into(), &mut name);
                    // The error needs the name, which may come after the fault.
                    let name = if stored.is_ok() { name } else { self.read_name(entry)? };
                    decoded.push(direction, name, stored)?;
                }
                (Direction::Response, reply::STATUS) => decoded.header.status = field.varint()? as i32,
                (Direction::Response, reply::INFO) => decoded.header.info = string_of(&field)?,
                _ => {}
            }
        }
        decoded.refuse_repeated_names(direction)
    }

    fn write<'a>(&self, plan: &mut Plan<'a>, message: Outgoing<'_, 'a>) -> Result<()> {
        let number = match message.direction {
            Direction::Request => tensor_list::DATA,
            Direction::Response => {
                plan.nonzero(reply::STATUS, i64::from(message.header.status) as u64);
                plan.nonempty(reply::INFO, &message.header.info);
                reply::DATA
            }
        };
        message.for_each(|name, array| plan.message(number, |plan| self.write_tensor(plan, name, array, false)))
    }
}

#[inline(always)]
fn read_plain(mut message: Fields) -> Option<(String, Stored)> {
    let (name, code) = (message.take_bytes(tensor::NAME)?, message.take_bytes(tensor::DTYPE)?);
    let (data, dims) = (message.take_bytes(tensor::DATA)?, message.take_bytes(tensor::SHAPE)?);
    // Less data than this cannot have a dimension beyond an int32.
    let is_plain = message.is_empty() && i32::try_from(data.len()).is_ok();
    let dtype = DType::from_name(code).filter(|&dtype| is_plain && dtype.origin() == DTypeOrigin::Numpy)?;
    Some((String::from_utf8(name.to_vec()).ok()?, Stored::plain(dtype, FewDims::packed(dims)?, "data", data)?))
}

#[inline(never)]
fn read_named<'a>(message: Merged<'a>, name: &mut String) -> Result<Stored<'a>> {
    let (mut code, mut dims, mut data) = (String::new(), Dims::default(), &[][..]);
    message.for_each(|field| -> Result<()> {
        match field.number {
            tensor::NAME => *name = string_of(&field)?,
            tensor::DTYPE => code = string_of(&field)?,
            tensor::DATA => data = field.bytes()?,
            tensor::SHAPE => {
                let mut run = field.run(WireType::Varint)?;
                while !run.is_empty() {
                    // A negative int32 comes in ten bytes, or from some writers in five.
                    let dim = varint::read(&mut run)? as i64;
                    dims.push(u32::try_from(dim).map_or_else(|_| check_dim(dim), |dim| Ok(dim as i32))?.into())?;
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    let dtype = if code.is_empty() { Some(DType::Float32) } else { DType::from_name(&*code) };
    Stored::dense(check_dtype(dtype.ok_or_else(|| unknown_dtype(&code))?)?, dims, "data", data)
}
