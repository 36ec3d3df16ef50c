// The pages are made by the server. This adds the theme, signing in by link, late answers, keys and cancelling.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Storage can be turned off, and then throws.
function stored(name, value) {
  try {
    return value === undefined ? localStorage.getItem(name) : localStorage.setItem(name, value);
  } catch {
    return null;
  }
}

async function fetchPage(url, signal) {
  const reply = await fetch(url, { signal });
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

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
  const useLink = () => {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    if (!form || !token) return;
    history.replaceState(null, "", location.pathname + location.search);
    form.elements.token.value = token;
    form.submit();
  };
  addEventListener("hashchange", useLink);
  useLink();
  if (done) {
    stored("key", done.dataset.formKey);
    location.replace(done.href);
  }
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
  for (let pause = 300; one("[data-pending]"); pause = Math.min(pause * 1.5, 3000)) {
    await new Promise((resume) => setTimeout(resume, pause));
    const page = await fetchPage(url).catch(() => null);
    for (const part of page ? all("[data-pending]") : []) {
      const fresh = page.getElementById(part.id);
      if (!fresh) return location.reload();
      if (!fresh.matches("[data-pending]")) part.replaceWith(fresh);
    }
  }
}

function editor() {
  const form = one("#query");
  if (!form) return;
  const [cancel, progress, text] = [one("#cancel"), one("#progress"), one("textarea", form)];
  let running;
  form.addEventListener("submit", async (event) => {
    if (event.submitter && event.submitter.id !== "run") return;
    event.preventDefault();
    running?.abort();
    const own = (running = new AbortController());
    const url = `/sql?${new URLSearchParams(new FormData(form))}`;
    [cancel.disabled, progress.textContent] = [false, "Running…"];
    one("#result").replaceChildren();
    let outcome = "";
    try {
      const result = (await fetchPage(url, own.signal)).getElementById("result");
      if (result) one("#result").replaceWith(result);
      else outcome = "There was no answer. The query may be too long, or you may need to sign in again.";
      if (result && url !== location.pathname + location.search) history.pushState(null, "", url);
    } catch {
      outcome = own.signal.aborted ? "Cancelled." : "The console did not answer.";
    }
    if (running === own) [cancel.disabled, progress.textContent] = [true, outcome];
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
document.addEventListener("DOMContentLoaded", () => [theme, signIn, forms, selection, editor, keys, lateAnswers].forEach((part) => part()));
