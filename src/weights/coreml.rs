//! The constants of a Core ML program.

use super::listing::{Listing, Scope, Weight};
use crate::codec::coreml::{CoreMl, is_tensor};
use crate::codec::{Format, MAP_KEY, MAP_VALUE, last_string};
use crate::schema::coreml::fields::{argument, block, function, named_value_type, operation, program};
use crate::tensor::{Result, invalid};
use crate::wire::{Fields, Merged};

const ML_PROGRAM: u32 = 502;

/// The other members of the oneof in `CoreML.Specification.Model`, whose schema is not bundled.
#[rustfmt::skip]
const OTHER_KINDS: &[(u32, &str)] = &[
    (200, "pipelineClassifier"), (201, "pipelineRegressor"), (202, "pipeline"),
    (300, "glmRegressor"), (301, "supportVectorRegressor"), (302, "treeEnsembleRegressor"),
    (303, "neuralNetworkRegressor"), (304, "bayesianProbitRegressor"),
    (400, "glmClassifier"), (401, "supportVectorClassifier"), (402, "treeEnsembleClassifier"),
    (403, "neuralNetworkClassifier"), (404, "kNearestNeighborsClassifier"),
    (500, "neuralNetwork"), (501, "itemSimilarityRecommender"),
    (555, "customModel"), (556, "linkedModel"), (560, "classConfidenceThresholding"),
    (600, "oneHotEncoder"), (601, "imputer"), (602, "featureVectorizer"), (603, "dictVectorizer"), (604, "scaler"),
    (606, "categoricalMapping"), (607, "normalizer"), (609, "arrayFeatureExtractor"), (610, "nonMaximumSuppression"),
    (900, "identity"),
    (2000, "textClassifier"), (2001, "wordTagger"), (2002, "visionFeaturePrint"), (2003, "soundAnalysisPreprocessing"),
    (2004, "gazetteer"), (2005, "wordEmbedding"), (2006, "audioFeaturePrint"),
    (3000, "serializedModel"),
];

/// Lists the tensors of a serialized `Model`.
pub fn read(bytes: &[u8]) -> Result<Vec<Weight<'_>>> {
    let (mut listing, mut has_program, mut fields) = (Listing::default(), false, Fields::new(bytes));
    while let Some(field) = fields.read()? {
        if field.number == ML_PROGRAM {
            has_program = true;
            field.message()?.for_each(program::FUNCTIONS, |entry| read_function(entry.message()?, &mut listing))?;
        } else if let Some((_, kind)) = OTHER_KINDS.iter().find(|(number, _)| *number == field.number) {
            return Err(invalid!("the model's kind is {kind}, and only an ML program (mlProgram) can be read"));
        }
    }
    if !has_program {
        let size = bytes.len();
        return Err(invalid!("the file is truncated, or not a Core ML model: its {size} bytes hold no ML program"));
    }
    Ok(listing.finish())
}

/// Calls `visit` with each message in field `number` of a map entry's value.
fn for_each_in_value<'a>(
    entry: Fields<'a>,
    number: u32,
    mut visit: impl FnMut(Fields<'a>) -> Result<()>,
) -> Result<()> {
    entry.for_each(MAP_VALUE, |value| value.message()?.for_each(number, |field| visit(field.message()?)))
}

fn read_function<'a>(entry: Fields<'a>, listing: &mut Listing<'a>) -> Result<()> {
    let name = &*last_string(entry, MAP_KEY)?;
    let scope = &Scope::top(name, name == "main");
    for_each_in_value(entry, function::BLOCK_SPECIALIZATIONS, |entry| {
        for_each_in_value(entry, block::OPERATIONS, |operation| read_operation(operation, scope, listing))
    })
}

fn read_operation<'a>(operation: Fields<'a>, scope: &Scope, listing: &mut Listing<'a>) -> Result<()> {
    let (kind, mut output) = (&*last_string(operation, operation::TYPE)?, None);
    operation.for_each(operation::OUTPUTS, |field| -> Result<()> {
        output.get_or_insert(last_string(field.message()?, named_value_type::NAME)?);
        Ok(())
    })?;
    let output = output.as_deref().unwrap_or(kind);
    let add = |listing: &mut Listing<'a>, name: &[&str], value: Merged<'a>| match is_tensor(value) {
        Ok(false) => Ok(()),
        _ => listing.add(scope, name, CoreMl.locate_tensor(value)),
    };
    Merged::from(operation).for_each(|field| match field.number {
        operation::ATTRIBUTES => {
            let (entry, key) = (field.message()?, &*last_string(field.message()?, MAP_KEY)?);
            let value = Merged::from(entry).child(MAP_VALUE);
            match (kind, key) {
                ("const", "val") => add(listing, &[output], value),
                // Before iOS 18, compressed weights are attributes; since then they are inputs.
                _ if kind.starts_with("constexpr_") && key != "name" => add(listing, &[output, key], value),
                _ => Ok(()),
            }
        }
        operation::INPUTS => {
            let (entry, key) = (field.message()?, &*last_string(field.message()?, MAP_KEY)?);
            for_each_in_value(entry, argument::ARGUMENTS, |binding| {
                add(listing, &[output, key], Merged::from(binding).child(argument::binding::VALUE))
            })
        }
        operation::BLOCKS => {
            let scope = &scope.nested("")?;
            field.message()?.for_each(block::OPERATIONS, |inner| read_operation(inner.message()?, scope, listing))
        }
        _ => Ok(()),
    })
}
