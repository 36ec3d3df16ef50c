/// A line, or a value in it, that was left out.
#[derive(Debug, PartialEq)]
pub struct BadLine {
    /// From 1.
    pub number: usize,
    pub cause: String,
}
