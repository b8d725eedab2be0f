// Text from outside, kept from hiding or reordering anything on the page.

const UNSEEN = /[^\P{Cc}\t\n]|[\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
const COLOUR = /\p{Cc}\[[0-9;:]*[mK]/gu;

/** Spells control characters out, as the command line does. @param {string} text */
export const visible = (text) =>
  text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });

/** What a program printed for a terminal. @param {string} text */
export const withoutColours = (text) => text.replace(COLOUR, (found) => (found[0] === "\x1b" ? "" : found));
