//! Hosts that serve many strangers' content under different paths. A bad URL on one says nothing of its other URLs.

/// Each with the names below it.
const DOMAINS: &str = "\
    1drv.ms adobe.com archive.org bing.com bit.ly bitbucket.org box.com codeberg.org crates.io cutt.ly discord.com discordapp.com \
    discordapp.net docker.com docker.io dropbox.com dropboxusercontent.com facebook.com forms.gle ghcr.io gitee.com github.com \
    githubusercontent.com gitlab.com golang.org goo.gl google.com googleusercontent.com huggingface.co imgur.com ipfs.io is.gd \
    jsdelivr.net linkedin.com live.com maven.org mediafire.com mega.nz microsoft.com notion.so npmjs.com npmjs.org nuget.org \
    office.com pastebin.com pypi.org pythonhosted.org rubygems.org slack.com sourceforge.net steamcommunity.com t.co t.me \
    telegram.org tinyurl.com twitter.com unpkg.com x.com youtube.com";

/// Object stores, where a bucket is in the path. A name below one is a single bucket.
const ENDPOINTS: [&str; 3] = ["firebasestorage.googleapis.com", "storage.googleapis.com", "www.googleapis.com"];

pub(crate) fn is_shared(host: &str) -> bool {
    let is_under = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let is_s3 = is_under("amazonaws.com") && (host.starts_with("s3.") || host.starts_with("s3-"));
    is_s3 || ENDPOINTS.contains(&host) || DOMAINS.split(' ').any(is_under)
}
