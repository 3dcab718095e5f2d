//! gRPC's reflection service.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::catalog::{Catalog, File, Schema};
use super::schema::grpc::reflection::v1::server_reflection_request::MessageRequest as Question;
use super::schema::grpc::reflection::v1::server_reflection_response::MessageResponse as Answer;
use super::schema::grpc::reflection::v1::{
    ErrorResponse, ExtensionNumberResponse, FileDescriptorResponse, ListServiceResponse, ServerReflectionRequest,
    ServerReflectionResponse, ServiceResponse,
};
use crate::protocols::common::Host;
use crate::transport::grpc::{Framed, Inbound, Message};
use crate::transport::{Code, Result};

pub fn answer_all(catalog: Arc<Catalog>, host: &Host, requests: Inbound) -> BoxStream<'static, Result<Framed>> {
    let reply = move |message: Result<Message>| {
        let request: ServerReflectionRequest = Message::parse(message?.bytes)?;
        let answer = request.message_request.as_ref().and_then(|question| answer(&catalog, question));
        let error_message = "the server has no such file, symbol or extension".into();
        let not_found = Answer::ErrorResponse(ErrorResponse { error_code: Code::NotFound.into(), error_message });
        Ok(Framed::of(&ServerReflectionResponse {
            valid_host: request.host.clone(),
            original_request: Some(request),
            message_response: answer.or(Some(not_found)),
        }))
    };
    requests.take_until(host.draining()).map(reply).boxed()
}

fn answer(catalog: &Catalog, question: &Question) -> Option<Answer> {
    let schemas = catalog.schemas();
    let files = || schemas.iter().flat_map(|schema| schema.files());
    let is_declared = |name: &String| files().any(|file| file.symbols.contains(name));
    match question {
        Question::FileByFilename(name) => with_imports(&schemas, |file| file.name == *name),
        Question::FileContainingSymbol(name) => with_imports(&schemas, |file| file.symbols.contains(name)),
        Question::FileContainingExtension(wanted) => {
            let wanted = (wanted.containing_type.clone(), wanted.extension_number);
            with_imports(&schemas, |file| file.extensions.contains(&wanted))
        }
        Question::AllExtensionNumbersOfType(name) => is_declared(name).then(|| {
            let extensions = files().flat_map(|file| &file.extensions).filter(|(extended, _)| extended == name);
            let extension_number = Vec::from_iter(extensions.map(|(_, number)| *number).collect::<BTreeSet<_>>());
            Answer::AllExtensionNumbersResponse(ExtensionNumberResponse {
                base_type_name: name.clone(),
                extension_number,
            })
        }),
        Question::ListServices(_) => {
            // Clients give up on a service that is listed but cannot be described.
            let described = catalog.services().into_iter().filter(is_declared);
            let service = described.map(|name| ServiceResponse { name }).collect();
            Some(Answer::ListServicesResponse(ListServiceResponse { service }))
        }
    }
}

fn with_imports(schemas: &[Arc<Schema>], is_wanted: impl Fn(&File) -> bool) -> Option<Answer> {
    let (all, first) = schemas
        .iter()
        .find_map(|schema| Some((schema.files(), schema.files().iter().find(|file| is_wanted(file))?)))?;
    let (mut files, mut next) = (vec![first], 0);
    while let Some(&file) = files.get(next) {
        for import in &file.imports {
            if files.iter().all(|known| known.name != *import) {
                files.extend(all.iter().find(|other| other.name == *import));
            }
        }
        next += 1;
    }
    let file_descriptor_proto = files.iter().map(|file| file.serialized.clone()).collect();
    Some(Answer::FileDescriptorResponse(FileDescriptorResponse { file_descriptor_proto }))
}
