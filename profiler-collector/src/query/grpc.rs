//! The gRPC port's services: the queries and reflection, in front of ingest.

use std::convert::Infallible;
use std::task::{Context, Poll};

use prost::Message;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tonic_reflection::server::Builder;

use super::{Call, Failure, Queries, functions, profile, totals};
use crate::api;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/query.descriptors"));
const SERVICE: &str = "/pilotlight.query.v1.QueryService/";
const MAX_QUERY_BYTES: usize = 256 << 10;

type Reply = BoxFuture<http::Response<Body>, Infallible>;

/// Serves queries and reflection, and passes every other request on to `rest`.
#[derive(Clone)]
pub(crate) struct QueryService<S> {
    pub queries: Queries,
    pub rest: S,
}

impl<S> Service<http::Request<Body>> for QueryService<S>
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future = Reply,
        >,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.rest.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Reply {
        const VALID: &str = "the build script wrote the descriptors";
        let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        let path = request.uri().path();
        match path.strip_prefix(SERVICE) {
            Some("Measures") => self.unary(request, totals::measures),
            Some("LabelNames") => self.unary(request, totals::label_names),
            Some("LabelValues") => self.unary(request, totals::label_values),
            Some("Series") => self.unary(request, totals::series),
            Some("Search") => self.unary(request, totals::search),
            Some("Profile") => self.unary(request, profile::profile),
            Some("Top") => self.unary(request, functions::top),
            Some("Calls") => self.unary(request, functions::calls),
            Some("Diff") => self.unary(request, functions::diff),
            _ if path.starts_with("/grpc.reflection.v1.") => {
                reflection().build_v1().expect(VALID).call(request)
            }
            _ if path.starts_with("/grpc.reflection.v1alpha.") => {
                reflection().build_v1alpha().expect(VALID).call(request)
            }
            _ => self.rest.call(request),
        }
    }
}

impl<S> QueryService<S> {
    fn unary<T: Message + 'static>(&self, request: http::Request<Body>, work: Work<T>) -> Reply {
        let method = Method(self.queries.clone(), work);
        Box::pin(async move {
            let mut grpc = Grpc::new(ProstCodec::<T, api::Query>::default())
                .accept_compressed(CompressionEncoding::Gzip)
                .max_decoding_message_size(MAX_QUERY_BYTES);
            Ok(grpc.unary(method, request).await)
        })
    }
}

type Work<T> = fn(&Call) -> Result<T, Failure>;

struct Method<T>(Queries, Work<T>);

impl<T: Send + 'static> UnaryService<api::Query> for Method<T> {
    type Response = T;
    type Future = BoxFuture<Response<T>, Status>;

    fn call(&mut self, request: Request<api::Query>) -> Self::Future {
        let answer = self.0.clone().run(request.into_inner(), self.1);
        Box::pin(async move { Ok(Response::new(answer.await?)) })
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Invalid(reason) => Self::invalid_argument(reason),
            Failure::Limit(reason) => Self::resource_exhausted(reason),
            Failure::Unavailable(reason) => Self::unavailable(reason),
        }
    }
}
