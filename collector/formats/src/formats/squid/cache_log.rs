//! Squid's own messages, which share a container's output with its access log.

/// How the lines start that continue a message, or that Squid prints when it exits.
#[rustfmt::skip]
const UNDATED: [&str; 14] = [
    "listening port: ", "current master transaction: ", "connection: ", "exception location: ", "problem: ", "advice: ",
    "error: ", "Squid Cache (Version ", "CPU Usage: ", "Maximum Resident Size: ", "Page faults with physical i/o: ",
    "Pinger exiting", "Memory usage for squid", "FATAL: ",
];

/// A message starts `2026/02/02 02:39:00 kid1| `, or has no `kid1`.
pub(super) fn is_message(line: &str) -> bool {
    let is_stamp = |(front, _): (&str, &str)| {
        let mut words = front.rsplit(' ').skip_while(|word| word.starts_with("kid"));
        let is_time = words.next().is_some_and(|time| matches!(time.as_bytes(), [_, _, b':', _, _, b':', _, _, ..]));
        let is_date =
            words.next().is_some_and(|date| matches!(date.as_bytes(), [b'2', _, _, _, b'/', _, _, b'/', _, _]));
        is_time && is_date && !front.contains('"')
    };
    // A layout of the operator's own can have a bar after its time too, and then has a result such as `TCP_MISS`.
    (line.split_once("| ").is_some_and(is_stamp) && !line.contains(" TCP_"))
        || UNDATED.iter().any(|it| line.starts_with(it))
}
