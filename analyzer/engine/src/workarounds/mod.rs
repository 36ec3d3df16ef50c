//! Every patch on DataFusion and Ballista.

#[cfg(feature = "ballista")]
pub(crate) mod ballista_plans;
#[cfg(feature = "ballista")]
pub(crate) mod ballista_stages;
pub(crate) mod filter_pushdown;
pub(crate) mod hash_join_memory;
pub(crate) mod memory_pools;
pub(crate) mod nested_loop_rerun;
pub(crate) mod pg_catalog;
