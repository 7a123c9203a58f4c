/** Escapes the characters with which users' text could control a terminal or reorder what it shows. */
const CONTROL = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/u;
const ALL_CONTROLS = new RegExp(CONTROL, "gu");
const CONTROLS_EXCEPT_LAYOUT = new RegExp(`(?![\\t\\n]|\\r\\n)${CONTROL.source}`, "gu");

/** The escape is valid in a JSON string too, where it leaves the value unchanged. */
export const escapeCharacter = (character: string) =>
  `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export const escapeLine = (text: string) => text.replace(ALL_CONTROLS, escapeCharacter);

/** Like `escapeLine`, but keeps tabs and line breaks. */
export const escapeMultiline = (text: string) =>
  text.replace(CONTROLS_EXCEPT_LAYOUT, escapeCharacter);
