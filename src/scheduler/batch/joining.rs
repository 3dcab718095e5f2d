//! Joins the inputs of a batch's calls, and cuts the handler's outputs apart again.

use std::mem;

use super::Batch;
use super::answers::answer;
use crate::scheduler::rows;
use crate::scheduler::waiting::Batching;
use crate::tensor::{Array, Arrays, total_size};
use crate::transport::{Result, Status, status};

struct PaddedDimension {
    output_axis: usize,
    input: usize,
    axis: usize,
}

impl Batch {
    /// The model's batching, if it joins its calls' rows.
    fn joining(&self) -> Option<&Batching> {
        self.queue.batching.as_ref().filter(|batching| batching.unjoined.is_none())
    }

    /// About the bytes that [`Self::start`] will copy.
    pub fn work(&self) -> usize {
        if self.jobs.len() + self.filler_rows() > 1 {
            self.jobs.iter().map(|job| total_size(&job.inputs)).sum()
        } else {
            0
        }
    }

    /// The inputs of the calls that someone still waits for, unless there is no such call.
    pub fn start(&mut self) -> Option<Result<Arrays>> {
        self.jobs.retain(|job| {
            let is_cancelled = job.call.is_cancelled();
            if is_cancelled {
                job.call.refuse(status::expired());
            }
            !is_cancelled
        });
        if let (Some(batching), Some(first)) = (self.joining(), self.jobs.first()) {
            self.queue.metrics.batch_size.observe(self.rows() as f64);
            let shapes = first
                .inputs
                .iter()
                .enumerate()
                .map(|(input, (name, _))| (name.clone(), rows::joined_shape(&self.parts(input))));
            self.padded_shapes = (!batching.padding.0.is_empty()).then(|| shapes.collect());
        }
        let is_full = self.filler_rows() == 0;
        match &mut self.jobs[..] {
            [] => {
                self.release();
                None
            }
            [only] if is_full => Some(Ok(mem::take(&mut only.inputs))),
            [first, ..] => Some((0..first.inputs.len()).map(|input| self.join(input)).collect()),
        }
    }

    /// How many rows the batch lacks of an allowed size.
    fn filler_rows(&self) -> usize {
        let (sizes, rows) = (self.queue.batching.iter().flat_map(|batching| &batching.allowed_sizes), self.rows());
        sizes.filter(|_| rows > 0).find_map(|size| size.checked_sub(rows)).unwrap_or(0)
    }

    fn parts(&self, input: usize) -> Vec<&Array> {
        self.jobs.iter().map(|job| &job.inputs[input].1).collect()
    }

    fn join(&mut self, input: usize) -> Result<(String, Array)> {
        let (name, first) = &self.jobs[0].inputs[input];
        let padding = self.queue.batching.as_ref().and_then(|batching| batching.padding.value(name, first.dtype));
        let mut parts = self.parts(input);
        // Copies of a real row, since the model may refuse made-up values.
        let filler = parts.iter().find(|part| part.shape[0] > 0).filter(|_| self.filler_rows() > 0);
        let filler = filler.map(|part| rows::cut(part, 0..1));
        parts.extend(filler.iter().cycle().take(self.filler_rows()));
        let joined = (name.clone(), rows::join(&parts, padding.unwrap_or_default())?);
        self.jobs[0].lease.overdraw(joined.1.size());
        Ok(joined)
    }

    /// Answers the calls. An error is the handler's fault: the calls that it concerns have been told.
    pub fn finish(&mut self, mut outputs: Arrays) -> Result<()> {
        let Some(first) = self.jobs.first() else { return Ok(()) };
        first.call.inference().signature.arrange_outputs(&mut outputs);
        if let Err(fault) = self.check(&outputs) {
            return self.blame_handler(fault);
        }
        let padded: Result<Vec<_>> = outputs.iter().map(|(name, array)| self.padded_dimensions(name, array)).collect();
        // The model is at fault and no caller is, so nothing runs again.
        let padded = padded.map_err(|fault| {
            let jobs = self.release();
            jobs.iter().for_each(|job| job.call.refuse(job.call.with_request_id(&fault)));
            jobs.iter().fold(fault, |fault, job| job.call.with_request_id(&fault))
        })?;
        if self.jobs.len() == 1 && self.filler_rows() == 0 {
            return answer(self.release().remove(0), Ok(outputs));
        }
        let (mut start, mut result) = (0, Ok(()));
        for job in self.release() {
            let own = outputs.iter().zip(&padded).map(|((name, array), padded)| {
                let array = rows::cut(array, start..start + job.rows);
                let mut shape = array.shape.clone();
                padded
                    .iter()
                    .for_each(|source| shape[source.output_axis] = job.inputs[source.input].1.shape[source.axis]);
                Ok((name.clone(), rows::trim(array, shape)?))
            });
            let own = own.collect();
            start += job.rows;
            result = result.and(answer(job, own));
        }
        result
    }

    /// The dimensions of an output that are to be cut back to each caller's size. Fails if another could show padding.
    fn padded_dimensions(&self, name: &str, output: &Array) -> Result<Vec<PaddedDimension>> {
        let Some(inputs) = &self.padded_shapes else { return Ok(Vec::new()) };
        let signature = &self.jobs[0].call.inference().signature;
        let (spec, mut found) = (signature.output(name), Vec::new());
        for (output_axis, &size) in output.shape.iter().enumerate().skip(1) {
            let dim_name = spec.and_then(|spec| spec.dim_name(output_axis));
            let source = inputs.iter().enumerate().find_map(|(input, (name, joined))| {
                let spec = signature.input(name)?;
                let is_alike =
                    |&axis: &usize| dim_name.is_some() && spec.dim_name(axis) == dim_name && joined[axis] == size;
                (1..joined.len()).find(is_alike).map(|axis| PaddedDimension { output_axis, input, axis })
            });
            if source.is_none() && spec.and_then(|spec| *spec.shape.as_ref()?.get(output_axis)?) != Some(size) {
                return Err(Status::failed_precondition(format!(
                    "the model pads its inputs, and dimension {output_axis} of output {name:?} ({}) could show the \
                     padding; declare it with its size, or with the name of the input's dimension that it equals",
                    output.described()
                )));
            }
            found.extend(source);
        }
        Ok(found)
    }

    fn check(&self, outputs: &Arrays) -> Result<()> {
        let Some(first) = self.jobs.first() else { return Ok(()) };
        first.call.inference().signature.check_outputs(outputs)?;
        let rows = self.rows() + self.filler_rows();
        let is_misfit = |(_, array): &&(String, Array)| array.shape.first() != Some(&rows);
        match self.joining().and_then(|_| outputs.iter().find(is_misfit)) {
            None => Ok(()),
            Some((name, array)) => Err(Status::failed_precondition(format!(
                "the model batches its calls, so output {name:?} needs a first dimension of {rows}, but it is {}",
                array.described()
            ))),
        }
    }
}
