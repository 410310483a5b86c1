// The shop's text enters the page only through textContent and value, so it is never read as markup.
"use strict";

const LIST_LENGTH = 10;
const byId = (id) => document.getElementById(id);

let shop; // the reply of /v1/shop
let token = "";
let visitor; // the session of a customer without an id
let tried = []; // clicks that are sent with each request, and not stored
let previous = new Map(); // each carousel's last items, to mark the new ones
let drawings = 0;
let searches = 0;

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

async function call(path, body) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
  });
  const content = await reply.json();
  byId("login").hidden = reply.status !== 401;
  if (!reply.ok) throw new Error(reply.status === 401 && !token ? "" : content.error);
  return content;
}

function report(message) {
  byId("problem").textContent = message;
  byId("problem").hidden = !message;
}

const guarded = (action) => (...given) => action(...given).catch((error) => report(error.message));
const fill = (select, values) => select.replaceChildren(...values.map((value) => new Option(value, value)));
const who = () => (byId("customer").value ? { user_id: byId("customer").value } : { session_id: visitor });
const query = (values) => new URLSearchParams({ model: byId("model").value, ...values });

function context() {
  const chosen = [...byId("context").querySelectorAll("select")].filter((select) => select.value);
  return Object.fromEntries(chosen.map((select) => [select.name, select.value]));
}

function card(item, ...notes) {
  const lines = notes.filter(Boolean).map((note) => element("small", note));
  const button = element("button", "", element("strong", item.name ?? item.item_id), ...lines);
  button.className = "item";
  button.addEventListener("click", guarded(() => click(item)));
  return button;
}

async function click(item) {
  const event = { item_id: item.item_id, entity: item.entity ?? shop.entities[0], action: byId("action").value };
  if (byId("keep").checked) {
    await call("v1/events", { events: [{ ...who(), ...event, ...context() }] });
  } else {
    tried.push({ ...event, name: item.name, timestamp: Math.floor(Date.now() / 1000) });
  }
  await draw();
}

function carousels(last) {
  const found = [["For this customer", {}]];
  if (last) {
    found.push([`Similar to ${last.name ?? last.item_id}`, { similar_to: last.item_id, similar_to_entity: last.entity }]);
    if (shop.fields.includes("seen")) found.push(["Seen before", { seen: "only" }]);
  }
  return [...found, ...shop.carousels.map((name) => [name, { carousel: name }])];
}

async function carousel(title, fields) {
  const column = (name) => [name, tried.map((event) => event[name])];
  const history = tried.length ? Object.fromEntries(["item_id", "entity", "action", "timestamp"].map(column)) : {};
  const settings = { model: byId("model").value, k: LIST_LENGTH, reasons: true, record: false };
  const row = element("div", "");
  row.className = "row";
  try {
    const reply = await call("v1/recommend", { ...who(), ...history, ...context(), ...settings, ...fields });
    for (const item of reply.items) {
      const button = card(item, `${item.item_id} · ${(100 * item.score).toPrecision(2)}%`, item.reason?.text);
      button.classList.toggle("new", previous.has(title) && !previous.get(title).has(item.item_id));
      row.append(button);
    }
    previous.set(title, new Set(reply.items.map((item) => item.item_id)));
    return element("section", "", element("h2", title), ...(reply.warnings ?? []).map((text) => element("small", text)), row);
  } catch (error) {
    return element("section", "", element("h2", title), element("small", error.message));
  }
}

async function draw() {
  const drawing = ++drawings;
  const stored = await call(`v1/history?${query(who())}`);
  const events = [...stored.events, ...tried].sort((one, other) => one.timestamp - other.timestamp);
  const sections = await Promise.all(carousels(events.at(-1)).map(([title, fields]) => carousel(title, fields)));
  if (drawing !== drawings) return; // a later click is being drawn
  const lines = events.reverse().map((event) => {
    const day = event.timestamp ? new Date(1000 * event.timestamp).toISOString().slice(0, 10) : "";
    return element("li", event.name ?? event.item_id, element("small", [event.action, day].filter(Boolean).join(" · ")));
  });
  byId("history").replaceChildren(...lines);
  byId("carousels").replaceChildren(...sections);
  report("");
}

async function search() {
  const number = ++searches;
  const reply = await call(`v1/items?${query({ text: byId("search").value })}`);
  if (number === searches) byId("found").replaceChildren(...reply.items.map((item) => card(item, `${item.entity} ${item.item_id}`)));
}

async function startVisit() {
  visitor = `page-${crypto.getRandomValues(new BigUint64Array(1))[0]}`;
  tried = [];
  previous = new Map();
  await draw();
}

async function open() {
  shop = await call(`v1/shop?${byId("model").value ? query({}) : ""}`);
  fill(byId("model"), shop.models);
  byId("model").value = shop.model;
  fill(byId("customers"), shop.customers);
  byId("next-customer").hidden = !shop.customers.length;
  fill(byId("action"), shop.actions);
  byId("action-choice").hidden = !shop.actions.length;
  const choices = Object.entries(shop.context).map(([name, values]) => {
    const select = Object.assign(element("select", ""), { name });
    fill(select, ["", ...values]);
    return element("label", `${name} `, select);
  });
  byId("context").replaceChildren(...choices);
  byId("shop").hidden = false;
  await Promise.all([visitor ? draw() : startVisit(), search()]);
}

byId("customer").addEventListener("change", guarded(startVisit));
byId("model").addEventListener("change", guarded(open));
byId("context").addEventListener("change", guarded(draw));
byId("search").addEventListener("input", guarded(search));
byId("next-customer").addEventListener("click", guarded(async () => {
  byId("customer").value = shop.customers[(shop.customers.indexOf(byId("customer").value) + 1) % shop.customers.length];
  await startVisit();
}));
byId("login").addEventListener("submit", guarded(async (event) => {
  event.preventDefault();
  token = byId("token").value;
  await open();
}));
guarded(open)();
