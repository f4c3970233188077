// A node's number in a cluster. A response's id starts with it, so a router can send a request that refers to it there.

const NODE_DIGITS = 4;
export const MAX_NODE = 16 ** NODE_DIGITS - 1;

export function nodeName(node: number): string {
  return `node-${node}`;
}

export function nodeTag(node: number): string {
  return node.toString(16).padStart(NODE_DIGITS, "0");
}

export function withNodeTag(responseId: string, node: number): string {
  return `resp_${nodeTag(node)}${responseId.slice("resp_".length + NODE_DIGITS)}`;
}

/** The node's tag in the id of a response or of one of its items. */
export function nodeTagIn(id: string): string | undefined {
  return /^[a-z]+_([0-9a-f]{32})(?:[io]\d+)?$/.exec(id)?.[1].slice(0, NODE_DIGITS);
}
