//! gRPC's reflection service.

use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use prost_reflect::{DescriptorPool, FileDescriptor};

use super::schema::grpc::reflection::v1::server_reflection_request::MessageRequest as Question;
use super::schema::grpc::reflection::v1::server_reflection_response::MessageResponse as Answer;
use super::schema::grpc::reflection::v1::{
    ErrorResponse, ExtensionNumberResponse, FileDescriptorResponse, ListServiceResponse, ServerReflectionRequest,
    ServerReflectionResponse, ServiceResponse,
};
use crate::protocols::common::Host;
use crate::transport::grpc::{Framed, Inbound, Message};
use crate::transport::{Code, Result};

pub struct Schemas {
    sets: Vec<&'static [u8]>,
    /// Made on first use, since most servers are never asked.
    pools: OnceLock<Vec<DescriptorPool>>,
}

impl Schemas {
    pub fn new(sets: Vec<&'static [u8]>) -> Self {
        Self { sets, pools: OnceLock::new() }
    }

    fn pools(&self) -> impl Iterator<Item = &DescriptorPool> {
        self.pools.get_or_init(|| self.sets.iter().filter_map(|&set| DescriptorPool::decode(set).ok()).collect()).iter()
    }

    pub fn answer_all(self: Arc<Self>, host: &Host, requests: Inbound) -> BoxStream<'static, Result<Framed>> {
        let answer = move |message: Result<Message>| {
            let request: ServerReflectionRequest = Message::parse(message?.bytes)?;
            let answer = request.message_request.as_ref().and_then(|question| self.answer(question));
            let error_message = "the server has no such file, symbol or extension".into();
            let not_found = Answer::ErrorResponse(ErrorResponse { error_code: Code::NotFound.into(), error_message });
            Ok(Framed::of(&ServerReflectionResponse {
                valid_host: request.host.clone(),
                original_request: Some(request),
                message_response: answer.or(Some(not_found)),
            }))
        };
        requests.take_until(host.draining()).map(answer).boxed()
    }

    /// No schema of ours has extensions.
    fn answer(&self, question: &Question) -> Option<Answer> {
        match question {
            Question::FileByFilename(name) => {
                self.pools().find_map(|pool| pool.get_file_by_name(name)).map(with_imports)
            }
            Question::FileContainingSymbol(name) => self.pools().find_map(|pool| file_of(pool, name)).map(with_imports),
            Question::FileContainingExtension(_) => None,
            Question::AllExtensionNumbersOfType(name) => {
                let numbers = ExtensionNumberResponse { base_type_name: name.clone(), extension_number: Vec::new() };
                self.pools()
                    .find_map(|pool| pool.get_message_by_name(name))
                    .map(|_| Answer::AllExtensionNumbersResponse(numbers))
            }
            Question::ListServices(_) => {
                let services = self.pools().flat_map(DescriptorPool::services);
                let service = services.map(|service| ServiceResponse { name: service.full_name().into() }).collect();
                Some(Answer::ListServicesResponse(ListServiceResponse { service }))
            }
        }
    }
}

fn file_of(pool: &DescriptorPool, symbol: &str) -> Option<FileDescriptor> {
    let (parent, member) = symbol.rsplit_once('.').unwrap_or_default();
    let message = pool.get_message_by_name(symbol).or_else(|| {
        let has_member = |message: &prost_reflect::MessageDescriptor| {
            message.get_field_by_name(member).is_some() || message.oneofs().any(|oneof| oneof.name() == member)
        };
        pool.get_message_by_name(parent).filter(has_member)
    });
    let service = pool.get_service_by_name(symbol).or_else(|| {
        pool.get_service_by_name(parent).filter(|service| service.methods().any(|method| method.name() == member))
    });
    (message.map(|message| message.parent_file()))
        .or(service.map(|service| service.parent_file()))
        .or_else(|| pool.get_enum_by_name(symbol).map(|found| found.parent_file()))
}

fn with_imports(file: FileDescriptor) -> Answer {
    let (mut files, mut next) = (vec![file], 0);
    while let Some(file) = files.get(next).cloned() {
        let new: Vec<_> = file.dependencies().filter(|import| !files.contains(import)).collect();
        files.extend(new);
        next += 1;
    }
    let file_descriptor_proto = files.iter().map(|file| file.encode_to_vec().into()).collect();
    Answer::FileDescriptorResponse(FileDescriptorResponse { file_descriptor_proto })
}
