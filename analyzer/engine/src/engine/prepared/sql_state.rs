//! Maps errors to SQLSTATE codes.

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;

use crate::engine::read_only;
use crate::error::Error;
use crate::races::MaybeRace;

impl Error {
    /// The SQLSTATE code that PostgreSQL uses for this kind of error.
    pub fn sql_state(&self) -> &'static str {
        match self {
            _ if self.is_damage() => "XX001",
            _ if self.is_race() => "40001",
            Self::Sql(error) => of_planner(error),
            Self::Arrow(error) => of_arrow(error),
            Self::Invalid(cause) if *cause == read_only().to_string() => "25006",
            Self::Invalid(cause) if cause.starts_with("there is no table") => "42P01",
            Self::Invalid(cause) if cause.starts_with("there is no setting") => "42704",
            Self::Invalid(cause) if cause.starts_with("the query has over") => "54001",
            Self::Invalid(cause) if cause.ends_with("has no value") => "42P02",
            Self::Invalid(_) => "42601",
            _ => "58030",
        }
    }
}

fn of_planner(error: &DataFusionError) -> &'static str {
    match error.find_root() {
        DataFusionError::SQL(..) => "42601",
        DataFusionError::SchemaError(error, _) => match **error {
            SchemaError::FieldNotFound { .. } => "42703",
            _ => "42702",
        },
        DataFusionError::Plan(cause) if cause.starts_with("Invalid function") => "42883",
        DataFusionError::Plan(cause) if cause.starts_with("table '") && cause.contains("not found") => "42P01",
        DataFusionError::Plan(_) => "42000",
        DataFusionError::NotImplemented(_) => "0A000",
        DataFusionError::ResourcesExhausted(_) => "53200",
        DataFusionError::ArrowError(error, _) => of_arrow(error),
        DataFusionError::Execution(_) => "22000",
        DataFusionError::Collection(errors) => errors.first().map_or("XX000", of_planner),
        DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) | DataFusionError::ParquetError(_) => "58030",
        _ => "XX000",
    }
}

fn of_arrow(error: &ArrowError) -> &'static str {
    match error {
        ArrowError::DivideByZero => "22012",
        ArrowError::ArithmeticOverflow(_) => "22003",
        ArrowError::CastError(_) | ArrowError::ParseError(_) => "22P02",
        _ => "22000",
    }
}
