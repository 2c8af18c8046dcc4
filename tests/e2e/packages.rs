//! The tarball, the .deb and the files in `deploy/`.
