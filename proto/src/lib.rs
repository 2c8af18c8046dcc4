//! OTLP Profiles, to and from the model.
