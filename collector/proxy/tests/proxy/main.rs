//! The proxy between clients and servers on loopback.

mod bodies;
mod fleet;
mod hostile;
mod programs;
mod requests;
mod site;
mod support;
mod tunnels;
