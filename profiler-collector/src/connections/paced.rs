//! An answer's body, in pieces that report when the HTTP stack has written them.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};

use super::activity::{Activity, Pace, lock};

const PIECE_BYTES: usize = 32 << 10;

pub(super) struct Paced<B> {
    body: B,
    activity: Arc<Activity>,
    /// What is left of the body's last frame.
    rest: Option<(Bytes, Arc<Mutex<Pace>>)>,
}

/// The stack drops it once it is written.
struct Piece(Bytes, Arc<Mutex<Pace>>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        lock(&self.1).advance(self.0.len());
    }
}

impl<B> Paced<B> {
    pub fn new(body: B, activity: Arc<Activity>) -> Self {
        Self {
            body,
            activity,
            rest: None,
        }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Paced<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (mut data, pace) = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => (
                    frame.into_data().unwrap_or_default(),
                    self.activity.answer(),
                ),
                other => return Poll::Ready(other),
            },
        };
        let piece = Piece(data.split_to(PIECE_BYTES.min(data.len())), pace.clone());
        self.rest = (!data.is_empty()).then_some((data, pace));
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(piece)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(0, |rest| rest.0.len() as u64);
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |bytes| SizeHint::with_exact(bytes + rest))
    }
}
