// The form for a tool's arguments. It yields JSON as text, so a number keeps every digit typed.

import { h } from "./dom.js";
import { choice } from "./parts.js";

const MAX_FIELDS = 60;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/**
 * @typedef {object} Input
 * @property {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control
 * @property {() => string | null} json The value, or null if none is given. It throws if the value is invalid.
 */

/** @param {Schema} schema */
export function argumentsForm(schema) {
  const properties = Object.entries(schema.properties ?? {});
  const fields = properties.slice(0, MAX_FIELDS).map(([name, property], place) => {
    const isRequired = schema.required?.includes(name) ?? false;
    return field(`argument-${place}`, name, typeof property === "object" ? property : {}, isRequired);
  });
  const whole = h("textarea", {
    "aria-label": "Arguments as JSON",
    class: "code",
    rows: 8,
    spellcheck: "false",
    hidden: true,
  });
  const parts = h(
    "div",
    { class: "fields" },
    fields.map(({ element }) => element),
  );
  if (fields.length === 0) parts.append(h("p", { class: "muted" }, "This tool names no arguments."));
  const asJson = h("input", { type: "checkbox" });

  /** @param {(error: Error) => void} onError */
  function fromFields(onError) {
    const members = fields.flatMap(({ name, json }) => {
      try {
        const value = json();
        return value === null ? [] : [`  ${JSON.stringify(name)}: ${value}`];
      } catch (error) {
        onError(new Error(`The argument “${name}” ${error instanceof Error ? error.message : error}.`));
        return [];
      }
    });
    return members.length > 0 ? `{\n${members.join(",\n")}\n}` : "{}";
  }

  function switchOver() {
    if (asJson.checked) whole.value = fromFields(() => {});
    [whole.hidden, parts.hidden] = [!asJson.checked, asJson.checked];
  }
  asJson.addEventListener("change", switchOver);
  asJson.checked = properties.length > MAX_FIELDS;
  switchOver();

  return {
    element: h("div", {}, parts, whole),
    toggle: h("label", { class: "row muted" }, asJson, "Write as JSON"),
    /** Throws an error that says what to mend. */
    json() {
      if (asJson.checked && !(isJson(whole.value) && whole.value.trimStart().startsWith("{"))) {
        throw new Error("The arguments must be a JSON object.");
      }
      return asJson.checked
        ? whole.value
        : fromFields((error) => {
            throw error;
          });
    },
  };
}

/**
 * @param {string} id
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} isRequired
 */
function field(id, name, schema, isRequired) {
  const { control, json } = input(name, schema, isRequired);
  const hint = typeof schema.description === "string" && h("small", { id: `${id}-hint` }, schema.description);
  control.id = id;
  control.ariaRequired = String(isRequired);
  if (hint) control.setAttribute("aria-describedby", hint.id);
  const kind = `${typeof schema.type === "string" ? schema.type : "JSON"}${isRequired ? ", required" : ""}`;
  const label = h("div", { class: "row" }, h("label", { for: id, class: "code" }, name), h("small", {}, kind));
  const given = () => {
    const value = json();
    if (value === null && isRequired) throw new Error("is required");
    return value;
  };
  return { name, json: given, element: h("div", { class: "field" }, label, control, hint) };
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @returns {Input}
 */
function input(name, schema, isRequired) {
  const shown = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  const placeholder = schema.default === undefined ? undefined : `default: ${shown(schema.default)}`;
  const values = Array.isArray(schema.enum) ? schema.enum : schema.type === "boolean" && [true, false];
  if (values) {
    /** @type {[string, string][]} */
    const choices = values.map((value) => [JSON.stringify(value), shown(value)]);
    const control = choice(name, [["", placeholder ?? "not given"], ...choices]);
    return { control, json: () => control.value || null };
  }
  if (schema.type === "string") {
    const control = h("textarea", { rows: 1, placeholder, spellcheck: "false" });
    return { control, json: () => (control.value || isRequired ? JSON.stringify(control.value) : null) };
  }
  const isNumber = schema.type === "number" || schema.type === "integer";
  const control = isNumber
    ? h("input", { placeholder, autocomplete: "off" })
    : h("textarea", {
        class: "code",
        rows: 2,
        placeholder: placeholder ?? (schema.type === "array" ? "[ ]" : "{ }"),
        spellcheck: "false",
      });
  const json = () => {
    const text = control.value.trim();
    if (text && !(isNumber ? NUMBER.test(text) : isJson(text)))
      throw new Error(`must be ${isNumber ? "a number" : "JSON"}`);
    return text || null;
  };
  return { control, json };
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
