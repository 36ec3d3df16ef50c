//! DataFusion reduces some errors to text, so they must be recognised by their wording. The test fails once it keeps
//! their types, or rewords them.

use datafusion::error::DataFusionError;

/// The text of an error from the Parquet reader, which quotes any error from the object store.
pub(crate) fn parquet_message(error: &DataFusionError) -> Option<String> {
    if let DataFusionError::ParquetError(cause) = error.find_root() { Some(cause.to_string()) } else { None }
}

pub(crate) fn is_missing_file(error: &DataFusionError) -> bool {
    let message = parquet_message(error).unwrap_or_default();
    message.split_once("Object at location ").is_some_and(|(_, rest)| rest.contains(" not found"))
}

/// Whether memory or temporary disk ran out. The limit on disk is reported as an I/O error.
pub(crate) fn is_exhaustion(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
        || error.to_string().contains("during the spilling process has exceeded the allowable limit")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::datasource::listing::PartitionedFile;
    use datafusion::datasource::physical_plan::parquet::{DefaultParquetFileReaderFactory, ParquetFileReaderFactory};
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::prelude::{SessionConfig, SessionContext};
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_missing_file_and_a_full_spill_folder_are_still_reported_only_as_text() {
        let (readers, file) =
            (DefaultParquetFileReaderFactory::new(Arc::new(InMemory::new())), PartitionedFile::new("gone", 100));
        let mut reader = readers.create_reader(0, file, None, &Default::default()).unwrap();
        let error = DataFusionError::from(reader.get_metadata(None).await.unwrap_err());
        assert!(is_missing_file(&error) && !format!("{error:?}").contains("NotFound"), "{error:?}");

        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1 << 20, 1.0).with_max_temp_directory_size(1);
        let config = SessionConfig::new().with_target_partitions(1).with_sort_spill_reservation_bytes(1 << 18);
        let session = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
        let sorted = session.sql("SELECT value FROM range(1000000) ORDER BY value % 7").await.unwrap();
        let error = sorted.collect().await.unwrap_err();
        assert!(
            is_exhaustion(&error) && !matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)),
            "{error:?}"
        );
    }
}
