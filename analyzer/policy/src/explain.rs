//! Explaining a decision, and proposing the narrowest rule that would allow a denied request.

use jiff::Timestamp;
use tollbook_schemas::normalize_path;
use tollbook_schemas::policy::{Effect, Rule, Target};

use crate::matcher::unmet;
use crate::{Decision, Matcher, Request};

/// A decision, with the rules that nearly applied.
pub struct Explanation<'m> {
    pub decision: Decision<'m>,
    /// Rules for its host that did not apply, each with the keys that kept it from applying. Narrowest first.
    pub near_misses: Vec<(&'m Rule, Vec<&'static str>)>,
    /// A rule that allows just this, if it is denied and an allow can help. It has no owner or reason yet.
    pub exception: Option<Rule>,
}

impl Matcher {
    /// Explains the decision on `request`. A proposed exception ends at `expires`.
    pub fn explain(&self, request: &Request, expires: Timestamp) -> Explanation<'_> {
        let decision = self.decide(request);
        let misses = self.targeting(request).into_iter().map(|named| (&named.rule, unmet(&named.rule, request)));
        let can_help = !decision.allowed && !decision.always_denied && decision.rule.is_none();
        Explanation {
            decision,
            near_misses: misses.filter(|(_, keys)| !keys.is_empty()).collect(),
            exception: can_help.then(|| exception(request, expires)).flatten(),
        }
    }
}

fn exception(request: &Request, expires: Timestamp) -> Option<Rule> {
    let one = |value: Option<&str>| value.filter(|it| !it.is_empty()).map(str::to_owned).into_iter().collect();
    let method = request.method.filter(|method| *method != "CONNECT" && Rule::can_name_method(method));
    Some(Rule {
        ports: request.port.filter(|port| *port > 0).into_iter().collect(),
        methods: one(method.filter(|method| *method == method.to_ascii_uppercase())),
        paths: one(request.path.map(normalize_path).as_deref().filter(|path| Rule::can_name_path(path))),
        phase: request.phase.map(str::to_owned),
        tasks: one(request.task),
        runs: one(request.run_id),
        expires: Some(expires),
        ..Rule::new(Effect::Allow, Target::exactly(request.destination())?)
    })
}

#[cfg(test)]
mod tests {
    use tollbook_schemas::policy::Policy;

    use super::*;

    #[test]
    fn an_exception_allows_the_request_and_nothing_beside_it() {
        let text = "allow = [{ host = 'a.test', methods = ['GET'], phase = 'setup' }]\ndeny = [{ host = 'b.test' }]";
        let (matcher, end) = (Matcher::new(&Policy::from_toml(text).unwrap()), Timestamp::from_second(60).unwrap());
        let request = Request {
            host: Some("a.test"),
            port: Some(443),
            method: Some("POST"),
            path: Some("/x/../up*"),
            phase: Some("execution"),
            run_id: Some("r1"),
            ..Request::default()
        };
        let explained = matcher.explain(&request, end);
        assert_eq!(explained.near_misses[0].1, ["phase", "methods"]);
        let exception = Matcher::new(&Policy::from_toml(&explained.exception.unwrap().to_toml()).unwrap());
        assert!(exception.decide(&request).allowed);
        for other in [
            Request { host: Some("x.a.test"), ..request },
            Request { port: Some(80), ..request },
            Request { method: Some("PUT"), ..request },
            Request { path: Some("/up/more"), ..request },
            Request { phase: Some("setup"), ..request },
            Request { run_id: Some("r2"), ..request },
            Request { time: end, ..request },
        ] {
            assert!(!exception.decide(&other).allowed, "{other:?}");
        }
        for hopeless in ["b.test", "169.254.169.254", "*.test"] {
            assert_eq!(matcher.explain(&Request { host: Some(hopeless), ..request }, end).exception, None);
        }
    }
}
