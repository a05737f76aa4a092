// The one-file page. Its child runs' pictures are compressed, since a recursion's are much alike.

import { byId } from "./dom.js";
import { state } from "./state.js";
import { startViewer } from "./viewer.js";

const packed = Uint8Array.from(atob(byId("scenes").textContent), (letter) => letter.charCodeAt(0));
const scenes = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"))).json();

startViewer(async ({ at, view }) => (at ? (await scenes)[at] : state.data.scenes)[view]);
