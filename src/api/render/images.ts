// Checks a request's images by their headers, and decodes those that the cache does not cover. Nothing is fetched.
import { hash } from "node:crypto";
import sharp, { type Sharp } from "sharp";
import { oneAtATime, runAsStep } from "../../clock.js";
import type { Tile } from "../../core/prompt/prompt.js";
import { RequestError } from "../../errors.js";
import { CHANNELS } from "../../models/architectures/idefics3.js";
import type { ImageProcessor, TileGrid } from "../../models/image-processor.js";
import type { ImageFile, LocatedImage } from "../request/items.js";
import { invalidField } from "../request/validate.js";

export const MAX_IMAGES = 100;
export const MAX_IMAGE_BYTES = 20 * 2 ** 20;
const MAX_PIXELS = 8192 ** 2;
export const MAX_SIDE = 32_768;

// libvips would keep its last results, and with them users' pixels.
sharp.cache(false);

const DATA_URL = /^\s*data:[^,]{0,200};base64,/i;
/** Checked first, since sharp would also parse SVG, TIFF and others. The media type is ignored: clients get it wrong. */
const SIGNATURES = /^(\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP)/s;

/** Gives each image its `file`. Throws a `RequestError` for one that is past a limit, or is no image. */
export async function inspectImages(images: LocatedImage[], owner: string): Promise<void> {
  if (images.length > MAX_IMAGES) {
    throw invalidField(["input"], `A prompt may hold at most ${MAX_IMAGES} images.`, "too_many_images");
  }
  for (const located of images) located.image.file ??= await inspect(located, owner);
}

async function inspect(located: LocatedImage, owner: string): Promise<ImageFile> {
  const bytes = await runAsStep(owner, () => bytesOf(located));
  if (!SIGNATURES.test(bytes.toString("latin1", 0, 12))) {
    throw refusal(located, "It is not a PNG, JPEG, WebP or GIF file in base64.", "invalid_image_format");
  }
  const header = await sharp(bytes, { limitInputPixels: false }).metadata().catch(damaged(located));
  const { width, height } = header.autoOrient;
  if (width * height > MAX_PIXELS || Math.max(width, height) > MAX_SIDE) {
    const limits = `at most ${MAX_PIXELS} pixels, and ${MAX_SIDE} on a side`;
    throw refusal(located, `It is ${width} by ${height}. An image may have ${limits}.`, "image_too_large");
  }
  return { digest: await runAsStep(owner, () => hash("sha256", bytes)), width, height };
}

function bytesOf(located: LocatedImage): Buffer {
  const url = located.image.image_url ?? "";
  const start = DATA_URL.exec(url)?.[0].length;
  if (start === undefined) {
    const problem =
      "warmkv fetches no link or stored file. Send the image itself in base64, as a data URL or a base64 source.";
    throw refusal(located, problem, "invalid_image_url");
  }
  const base64 = url.slice(start);
  if (Buffer.byteLength(base64, "base64") > MAX_IMAGE_BYTES) {
    throw refusal(located, `An image file may have at most ${MAX_IMAGE_BYTES} bytes.`, "image_too_large");
  }
  return Buffer.from(base64, "base64");
}

/** An image in a prompt, and the position at which its tokens end. */
export type PlacedImage = LocatedImage & { end: number };

/** The tiles whose tokens end after `position`. One image is decoded at a time, and owners take turns. */
export async function decodeTiles(
  images: PlacedImage[],
  position: number,
  { processor, owner, signal }: { processor: ImageProcessor; owner: string; signal?: AbortSignal },
): Promise<Tile[]> {
  const { tileSize, tokensPerTile } = processor.config;
  const tiles: Tile[] = [];
  for (const placed of images.filter(({ end }) => end > position)) {
    const { grid, tokens, tileStarts } = processor.layOut(placed.image.file!, placed.image.detail);
    const starts = tileStarts.map((start) => placed.end - tokens.length + start);
    const isUncached = (start: number): boolean => start + tokensPerTile > position;
    if (!starts.some(isUncached)) continue;
    if (placed.image.image_url === null) throw noLongerCached();

    const decode = (): Promise<Uint8Array[]> => {
      signal?.throwIfAborted();
      return pixelsOf(bytesOf(placed), grid, tileSize).catch(damaged(placed));
    };
    const pixels = await oneAtATime(`images of ${owner}`, () => oneAtATime("images", decode));
    tiles.push(...starts.flatMap((start, index) => (isUncached(start) ? [{ start, pixels: pixels[index] }] : [])));
  }
  return tiles;
}

/** The tiles row by row, and then the whole image as one more. It is turned upright, and laid on white. */
async function pixelsOf(file: Buffer, { rows, columns }: TileGrid, size: number): Promise<Uint8Array[]> {
  const resized = (image: Sharp, width: number, height: number): Promise<Buffer> =>
    image.resize(width, height, { fit: "fill", kernel: "lanczos3", fastShrinkOnLoad: false }).raw().toBuffer();
  // Cameras write many files that draw a warning and decode well.
  const upright = sharp(file, { autoOrient: true, failOn: "error" }).flatten({ background: "white" });
  if (rows === 0) return [await resized(upright, size, size)];

  const [width, height] = [columns * size, rows * size];
  const whole = await resized(upright, width, height);
  const tiles = Array.from({ length: rows * columns }, (_, index) => {
    const [top, left] = [Math.floor(index / columns) * size, (index % columns) * size];
    const tile = new Uint8Array(size * size * CHANNELS);
    for (let line = 0; line < size; line++) {
      const from = ((top + line) * width + left) * CHANNELS;
      whole.copy(tile, line * size * CHANNELS, from, from + size * CHANNELS);
    }
    return tile;
  });
  return [...tiles, await resized(sharp(whole, { raw: { width, height, channels: CHANNELS } }), size, size)];
}

function refusal({ path }: LocatedImage, problem: string, code: string): RequestError {
  return new RequestError(`Invalid '${path}'. ${problem}`, { code, param: path });
}

function damaged(located: LocatedImage): () => never {
  return () => {
    throw refusal(located, "The image file is damaged or cut short.", "invalid_image");
  };
}

/** Clients answer this code by sending the whole conversation. */
function noLongerCached(): RequestError {
  const problem =
    "An image in a compaction item is no longer in the cache, and the item does not hold its file. " +
    "Send the conversation, with its images, in 'input'.";
  return new RequestError(problem, { code: "previous_response_not_found", param: "previous_response_id" });
}
