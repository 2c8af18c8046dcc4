//! Puts a [`Gate`] in front of HTTP routes and of the gRPC services.

use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use profiler_proto::GRPC_METHOD;
use tonic::Status;

use super::{Denial, Gate, Role};
use crate::connections::Activity;
use crate::port::Peer;

/// Makes a browser ask for the token, as the password.
const CHALLENGE: &str = r#"Basic realm="Pilotlight: any name, and the token as the password""#;

/// A connection that has got past the gate outranks those that have not.
fn admit(gate: &Gate, role: Role, request: &Request, peer: Peer) -> Result<(), Denial> {
    gate.check(role, request.uri(), request.headers(), peer)?;
    if let Some(activity) = request.extensions().get::<Arc<Activity>>() {
        activity.admit();
    }
    Ok(())
}

pub(crate) fn guard(router: Router, gate: &Arc<Gate>, role: Role) -> Router {
    let gate = gate.clone();
    let check = move |ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next| {
        let checked = admit(&gate, role, &request, peer);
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
pub(crate) fn guard_grpc(router: Router, gate: &Arc<Gate>) -> Router {
    let gate = gate.clone();
    let check = move |ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next| {
        let role = match request.uri().path() {
            GRPC_METHOD => Role::Write,
            _ => Role::Read,
        };
        let checked = admit(&gate, role, &request, peer);
        async move {
            match checked {
                Ok(()) => next.run(request).await,
                Err(Denial::Unauthenticated(why)) => Status::unauthenticated(why).into_http(),
                Err(Denial::Forbidden(why)) => Status::permission_denied(why).into_http(),
            }
        }
    };
    router.layer(from_fn(check))
}
