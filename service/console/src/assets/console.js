// The pages are made by the server. This adds the theme, signing in by link, drafts, late and live answers, keys and cancelling.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const REFRESH_MS = 5000;
const STALE_MS = 60_000;
// How long a page that was asked for, or a form that was not recorded, waits for a sign-in.
const WANTED_PAGE_MS = 15 * 60_000;
const DRAFT_MS = 24 * 60 * 60_000;

// Storage can be turned off, and then throws. A value of null removes the item.
function stored(name, value, storage = "localStorage") {
  try {
    if (value === undefined) return window[storage].getItem(name);
    return value === null ? window[storage].removeItem(name) : window[storage].setItem(name, value);
  } catch {
    return null;
  }
}

// These outlast the tab, since a sign-in link opens in another.
const keep = (name, value, lifetime) => stored(name, JSON.stringify({ value, until: Date.now() + lifetime }));
function kept(name) {
  const item = JSON.parse(stored(name));
  if (item?.until > Date.now()) return item.value;
  stored(name, null);
}

const here = () => location.pathname + location.search;
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const parsePage = async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html");
const fetchPage = async (url, signal) => parsePage(await fetch(url, { signal }));
const element = (name, properties) => Object.assign(document.createElement(name), properties);

function theme() {
  one("#theme").addEventListener("click", () => {
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const wanted = (document.documentElement.dataset.theme || usual) === "dark" ? "light" : "dark";
    document.documentElement.dataset.theme = wanted === usual ? "" : wanted;
    stored("theme", document.documentElement.dataset.theme);
  });
}

function signIn() {
  const [form, done] = [one("#sign-in"), one("#signed-in")];
  const hash = new URLSearchParams(location.hash.slice(1));
  if (form && form.elements.next.value !== "/") {
    // The redirect to this page kept the wanted page's anchor.
    if (!hash.has("token")) form.elements.next.value += location.hash;
    keep("wanted", form.elements.next.value, WANTED_PAGE_MS);
  }
  const useLink = () => {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    if (!form || !token) return;
    history.replaceState(null, "", here());
    form.elements.token.value = token;
    form.elements.next.value = kept("wanted") ?? form.elements.next.value;
    form.submit();
  };
  addEventListener("hashchange", useLink);
  useLink();
  if (done) {
    stored("key", done.dataset.formKey);
    stored("wanted", null);
    location.replace(done.href);
  }
}

// The page says once what a form did. Loading it again, or sharing its URL, does not.
function outcome() {
  const url = new URL(location);
  one("[data-outcome]")?.dataset.outcome.split(" ").forEach((name) => url.searchParams.delete(name));
  if (url.href !== location.href) history.replaceState(null, "", url);
}

// What was typed into a form that was not recorded is put back when its page is next opened.
function drafts() {
  const controls = () => all("form[method=post] :is(textarea, select, input:not([type=hidden], [type=password]))[name]");
  const sent = stored("sent", undefined, "sessionStorage");
  stored("sent", null, "sessionStorage");
  if (sent && one("[data-unsent]")) keep("draft", JSON.parse(sent), DRAFT_MS);

  const draft = kept("draft");
  if (draft?.page === here() && controls().length) {
    stored("draft", null);
    for (const control of controls()) {
      const values = draft.fields.filter(([name]) => name === control.name).map(([, value]) => value);
      if (control.type === "checkbox") control.checked = values.includes(control.value);
      else if (values.length) control.value = values[0];
    }
    one("main").prepend(element("p", { className: "notice", role: "status", textContent: "What you typed is back in the form. It is not recorded yet." }));
  }
  document.addEventListener("submit", ({ target }) => {
    if (target.getAttribute("id") === "sign-out") return stored("draft", null);
    const typed = controls().filter((it) => it.form === target && (it.type !== "checkbox" || it.checked));
    if (typed.length) stored("sent", JSON.stringify({ page: here(), fields: typed.map((it) => [it.name, it.value]) }), "sessionStorage");
  });
}

function forms() {
  // A second click would seal a second record.
  const sent = new Set();
  addEventListener("pageshow", () => sent.clear());
  document.addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if (sent.has(event.target)) event.preventDefault();
    sent.add(event.target);
    all("input[name=key]", event.target).forEach((input) => (input.value = stored("key") ?? ""));
  });
  // Empty filters stay out of the URL.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.method !== "get") return;
    const filled = [...formData].filter(([, value]) => value !== "");
    [...formData.keys()].forEach((name) => formData.delete(name));
    filled.forEach(([name, value]) => formData.append(name, value));
  }, true);
  // What is recorded must be what was previewed.
  one("#scope")?.addEventListener("input", () => {
    all("#record button").forEach((button) => Object.assign(button, { disabled: true, textContent: "Preview again first" }));
  });
}

function selection() {
  const [count, boxes] = [one("#selected"), all("input[type=checkbox][name=id]")];
  if (!count) return;
  const show = (event) => {
    if (event?.target.matches("[data-all]")) boxes.forEach((box) => (box.checked = event.target.checked));
    const checked = boxes.filter((box) => box.checked).length;
    count.value = `${checked} selected`;
    all(".bulk button").forEach((button) => (button.disabled = checked === 0));
  };
  count.form.addEventListener("change", show);
  addEventListener("pageshow", () => show());
}

async function lateAnswers() {
  // The SQL page's own URL would run its query again.
  const url = location.pathname === "/sql" ? "/sql" : location.href;
  for (let wait = 300; one("[data-pending]"); wait = Math.min(wait * 1.5, 3000)) {
    await pause(wait);
    const page = await fetchPage(url).catch(() => null);
    for (const part of page ? all("[data-pending]") : []) {
      const fresh = page.getElementById(part.id);
      if (!fresh) return location.reload();
      if (!fresh.matches("[data-pending]")) part.replaceWith(fresh);
    }
  }
}

async function liveAnswers() {
  const url = one("[data-source]")?.dataset.source;
  while (url) {
    await pause(REFRESH_MS);
    if (document.hidden) continue;
    const page = await fetchPage(url, AbortSignal.timeout(STALE_MS)).catch(() => null);
    one("#stale").hidden = Boolean(page && one("[data-source]", page));
    for (const part of all("[data-live]")) {
      const fresh = page?.getElementById(part.id);
      if (!fresh || fresh.isEqualNode(part)) continue;
      const focused = part.contains(document.activeElement) && document.activeElement.href;
      part.replaceWith(fresh);
      if (focused) [fresh, ...all("a", fresh)].find((link) => link.href === focused)?.focus({ preventScroll: true });
    }
  }
}

function editor() {
  const form = one("#query");
  if (!form) return;
  const [cancel, progress, text] = [one("#cancel"), one("#progress"), one("textarea", form)];
  let running;
  // Each of these resolves to the words to show beside the buttons.
  const showRows = async (reply, url) => {
    const result = (await parsePage(reply)).getElementById("result");
    if (!result) return "There was no answer. The query may be too long.";
    one("#result").replaceWith(result);
    if (url !== here()) history.pushState(null, "", url);
    return "";
  };
  const saveFile = async (reply) => {
    if (!reply.ok) {
      const cause = one("main [role=alert]", await parsePage(reply))?.textContent ?? "The query may be too long.";
      one("#result").replaceChildren(element("pre", { className: "notice bad", role: "alert", textContent: cause }));
      return "Nothing was downloaded.";
    }
    const download = reply.headers.get("content-disposition").split('"')[1];
    const href = URL.createObjectURL(await reply.blob());
    element("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return `Downloaded ${download}.`;
  };
  const offerSignIn = (next) => {
    const href = `/sign-in?${new URLSearchParams({ next })}`;
    return element("a", { href, textContent: "You are no longer signed in. Sign in, and come back to this query." });
  };
  form.addEventListener("submit", async (event) => {
    const button = event.submitter?.id ?? "run";
    if (button !== "run" && button !== "csv") return;
    event.preventDefault();
    running?.abort();
    const own = (running = new AbortController());
    const query = new URLSearchParams(new FormData(form));
    const url = `/sql?${query}`;
    cancel.disabled = false;
    progress.textContent = button === "run" ? "Running…" : "Making the file…";
    if (button === "run" || one("#result [role=alert]")) one("#result").replaceChildren();
    let outcome;
    try {
      const reply = await fetch(button === "run" ? url : `/sql.csv?${query}`, { signal: own.signal });
      outcome = reply.redirected ? offerSignIn(url) : await (button === "run" ? showRows(reply, url) : saveFile(reply));
    } catch {
      outcome = own.signal.aborted ? "Cancelled." : "The console did not answer.";
    }
    if (running !== own) return;
    cancel.disabled = true;
    progress.replaceChildren(outcome);
  });
  // This closes the connection, on which the server drops the query.
  cancel.addEventListener("click", () => running.abort());
  let shown = location.search;
  form.addEventListener("submit", () => (shown = null));
  addEventListener("popstate", () => shown !== location.search && location.reload());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") cancel.click();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  document.addEventListener("click", ({ target }) => {
    if (!text || !target.matches("[data-insert]")) return;
    text.setRangeText(target.textContent, text.selectionStart, text.selectionEnd, "end");
    text.focus();
  });
}

function keys() {
  let previous;
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("textarea, select, input:not([type=checkbox])")) return key === "Escape" && target.blur();
    const [row, rows] = [target.closest("tr"), all("[data-row]")];
    const marked = previous === "g" ? all("[data-go]").find((it) => it.dataset.go === key) : all("[data-key]").find((it) => it.dataset.key === key);
    previous = key;
    if (marked) marked.matches("a") ? marked.click() : marked.focus();
    else if (key === "j" || key === "k") rows[rows.findIndex((it) => row?.contains(it)) + (key === "j" ? 1 : -1)]?.focus();
    else if (key === "x" && row) one("input[name=id]", row)?.click();
    else if (key === "?") one("#keys")?.togglePopover();
    else return;
    event.preventDefault();
  });
}

// Before anything is drawn.
document.documentElement.dataset.theme = stored("theme") ?? "";
document.addEventListener("DOMContentLoaded", () => [theme, outcome, signIn, drafts, forms, selection, editor, keys, lateAnswers, liveAnswers].forEach((part) => part()));
