//! The proxy between clients and servers on loopback.

mod bodies;
mod requests;
mod site;
mod support;
mod tunnels;
