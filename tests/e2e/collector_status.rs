//! The collector's metrics and health routes, and its list of agents.
