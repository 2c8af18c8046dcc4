//! A value that is made from files, and made again when they change.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use profiler_proto::secret::SecretError;

/// The files are read at most this often.
const PERIOD: Duration = Duration::from_secs(1);

type Load<T> = Box<dyn Fn() -> Result<T, SecretError> + Send + Sync>;

pub(super) struct Watched<T> {
    load: Load<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    loaded: Instant,
    is_failing: bool,
}

impl<T> Watched<T> {
    pub fn new(
        load: impl Fn() -> Result<T, SecretError> + Send + Sync + 'static,
    ) -> Result<Self, SecretError> {
        let state = State {
            value: Arc::new(load()?),
            loaded: Instant::now(),
            is_failing: false,
        };
        Ok(Self {
            load: Box::new(load),
            state: Mutex::new(state),
        })
    }

    /// While the files make no sense, as in the middle of their renewal, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.loaded.elapsed() >= PERIOD {
            state.loaded = Instant::now();
            let loaded = (self.load)();
            let was_failing = std::mem::replace(&mut state.is_failing, loaded.is_err());
            match loaded {
                Ok(value) => state.value = Arc::new(value),
                Err(error) if !was_failing => {
                    tracing::warn!("{error}; keeping what it held before")
                }
                Err(_) => {}
            }
        }
        state.value.clone()
    }
}
