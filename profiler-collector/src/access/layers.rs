//! Puts a [`Gate`] in front of HTTP routes and of the gRPC services.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::{self, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use profiler_proto::GRPC_METHOD;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service};

use super::{Denial, Gate, Role};
use crate::port::Peer;

/// Makes a browser ask for the token, as the password.
const CHALLENGE: &str = r#"Basic realm="Pilotlight: any name, and the token as the password""#;

pub(crate) fn guard(router: Router, gate: &Arc<Gate>, role: Role) -> Router {
    let gate = gate.clone();
    let check = move |ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next| {
        let checked = gate.check(role, request.uri(), request.headers(), peer);
        async move {
            match checked {
                Ok(()) => next.run(request).await,
                Err(Denial::Forbidden(why)) => (StatusCode::FORBIDDEN, why).into_response(),
                Err(Denial::Unauthenticated(why)) => {
                    let challenge = [(header::WWW_AUTHENTICATE, CHALLENGE)];
                    (StatusCode::UNAUTHORIZED, challenge, why).into_response()
                }
            }
        }
    };
    router.route_layer(from_fn(check))
}

/// Every gRPC method but the one that takes profiles counts as reading.
#[derive(Clone)]
pub(crate) struct Guarded<S>(pub Arc<Gate>, pub S);

type Reply = BoxFuture<http::Response<Body>, Infallible>;

impl<S> Service<http::Request<Body>> for Guarded<S>
where
    S: Service<http::Request<Body>, Future = Reply>,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Reply {
        let role = match request.uri().path() {
            GRPC_METHOD => Role::Write,
            _ => Role::Read,
        };
        let peer = request.extensions().get::<Peer>();
        let checked = peer.map(|&peer| self.0.check(role, request.uri(), request.headers(), peer));
        let status = match checked {
            Some(Ok(())) => return self.1.call(request),
            Some(Err(Denial::Unauthenticated(why))) => Status::unauthenticated(why),
            Some(Err(Denial::Forbidden(why))) => Status::permission_denied(why),
            None => Status::internal("the connection has no peer"),
        };
        Box::pin(async { Ok(status.into_http()) })
    }
}
