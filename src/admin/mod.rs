//! The admin HTTP routes.
