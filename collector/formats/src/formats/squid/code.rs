//! The codes of a `logformat` that are read, and the shapes of their values.

/// What a format code holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    Seconds,
    Subseconds,
    StartSeconds,
    LocalTime,
    UtcTime,
    Elapsed,
    Client,
    ClientPort,
    User,
    Outcome,
    Status,
    RequestBytes,
    ReplyBytes,
    /// The request's and the reply's together.
    TotalBytes,
    Method,
    /// The URL, whose query `strip_query_terms` removes.
    Url,
    ClientUrl,
    Domain,
    Scheme,
    UrlPort,
    UrlPath,
    ServerName,
    BumpMode,
    Hierarchy,
    Server,
    /// The name of the server, or of a parent proxy.
    ServerHost,
    ServerPort,
    ErrorPage,
    UserAgent,
    HostHeader,
    ContentLength,
    /// Any other request header, or credentials: scanned and not kept.
    Header,
    RunNote,
    /// Must stay last, since it gives the size of `Layout::places`.
    Unused,
}

impl Code {
    pub(super) fn named(name: &str, argument: Option<&str>) -> Self {
        let is = |wanted: &str| argument.is_some_and(|argument| argument.eq_ignore_ascii_case(wanted));
        match name {
            "ts" => Self::Seconds,
            "tu" => Self::Subseconds,
            "tS" => Self::StartSeconds,
            "tl" => Self::LocalTime,
            "tg" => Self::UtcTime,
            "tr" => Self::Elapsed,
            ">a" | ">A" => Self::Client,
            ">p" => Self::ClientPort,
            "un" | "ul" | "ue" | "us" => Self::User,
            "Ss" => Self::Outcome,
            ">Hs" | "Hs" => Self::Status,
            ">st" => Self::RequestBytes,
            "<st" => Self::ReplyBytes,
            "st" => Self::TotalBytes,
            "rm" | ">rm" => Self::Method,
            "ru" => Self::Url,
            ">ru" => Self::ClientUrl,
            ">rd" => Self::Domain,
            ">rs" => Self::Scheme,
            ">rP" => Self::UrlPort,
            "rp" | ">rp" => Self::UrlPath,
            ">sni" => Self::ServerName,
            "bump_mode" => Self::BumpMode,
            "Sh" => Self::Hierarchy,
            "<a" => Self::Server,
            "<A" => Self::ServerHost,
            "<p" => Self::ServerPort,
            "err_code" => Self::ErrorPage,
            ">h" | ">ha" if is("User-Agent") => Self::UserAgent,
            ">h" | ">ha" if is("Host") => Self::HostHeader,
            ">h" | ">ha" if is("Content-Length") => Self::ContentLength,
            ">h" | ">ha" | "credentials" => Self::Header,
            "note" if is("run_id") => Self::RunNote,
            _ => Self::Unused,
        }
    }

    /// The code that `name` stands in for in a layout that lacks it, such as what Squid sent on for what it received.
    pub(super) fn approximated_by(name: &str) -> Option<Self> {
        Some(match name {
            "<Hs" => Self::Status,
            "<rm" => Self::Method,
            "<ru" => Self::Url,
            "<rd" => Self::Domain,
            "<rs" => Self::Scheme,
            "<rP" => Self::UrlPort,
            "<rp" => Self::UrlPath,
            "<bs" | "<sH" => Self::ReplyBytes,
            _ => return None,
        })
    }

    /// Whether `text` has this code's shape. The codes with a fixed shape tell one layout from another.
    #[inline]
    pub(super) fn accepts(self, text: &str) -> bool {
        let all = |good: fn(&u8) -> bool| !text.is_empty() && text.as_bytes().iter().all(good);
        let is_dash = matches!(text.as_bytes(), [b'-']);
        match self {
            Self::Seconds | Self::Subseconds => all(u8::is_ascii_digit),
            Self::StartSeconds | Self::Elapsed => all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b'-')),
            Self::ClientPort
            | Self::ServerPort
            | Self::UrlPort
            | Self::Status
            | Self::RequestBytes
            | Self::ReplyBytes
            | Self::TotalBytes => is_dash || all(u8::is_ascii_digit),
            Self::Outcome | Self::Hierarchy => is_dash || all(|byte| byte.is_ascii_uppercase() || *byte == b'_'),
            _ => true,
        }
    }
}
