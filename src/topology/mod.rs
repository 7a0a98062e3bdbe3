//! The YAML file that describes a mesh.

mod model;

pub(crate) use self::model::*;
