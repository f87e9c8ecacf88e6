// Rewrites the three things in the OpenAPI document that openapi-typescript gets wrong.

import { text } from "node:stream/consumers";

// A type called Record would hide TypeScript's own.
const source = (await text(process.stdin)).replace(/(?<="|schemas\/)Record"/g, 'DnsRecord"');

const api = JSON.parse(source, (_, value) => {
  // It drops the properties that stand beside a reference.
  if (value?.$ref && value.properties) {
    const { $ref, ...rest } = value;
    return { allOf: [{ $ref }, rest] };
  }
  return value;
});

// It cannot write a type that holds a list of itself.
Object.assign(api.components.schemas, { Var: {}, VarInput: {} });

console.log(JSON.stringify(api));
