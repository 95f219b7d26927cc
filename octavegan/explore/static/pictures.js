// Recipes, which are those of recipes.py, and images that draw theirs once they are in view.

import { ask, complain, element, model } from "./server.js";

const CACHE_CHARACTERS = 50e6;
export const SEEDS = 2 ** 32;

export function seedRecipe(seed, className, truncation) {
  className ??= model.classes[seed % model.classes.length] ?? null;
  return { seed, photo: null, class_name: className, truncation, edits: [] };
}

export const edited = (recipe, edit) => ({ ...recipe, edits: [...recipe.edits, edit] });

// The same text for the same recipe, whatever the order of its fields.
export const keyOf = (recipe) =>
  JSON.stringify(recipe, (_, value) =>
    value?.constructor === Object ? Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)) : value,
  );

export function titleOf(recipe) {
  const words = { variation: "varied", mix: "mixed", move: "adjusted" };
  const edits = [...new Set(recipe.edits.map((edit) => words[edit.kind]))].join(", ");
  const origin = recipe.photo ? "From a photo" : `Seed ${recipe.seed}`;
  return [origin, recipe.class_name, edits].filter(Boolean).join(" · ");
}

const cache = new Map(); // from key to data URL, the oldest first
let cached = 0;

// For each recipe, its {url} or {error}.
export async function draw(recipes) {
  const answers = await ask("pictures", { recipes });
  answers.forEach(({ url }, index) => {
    const key = keyOf(recipes[index]);
    if (!url || cache.has(key)) return;
    cache.set(key, url);
    cached += url.length;
  });
  for (const [key, url] of cache) {
    if (cached <= CACHE_CHARACTERS) break;
    cache.delete(key);
    cached -= url.length;
  }
  return answers;
}

export const known = (recipe) => cache.get(keyOf(recipe));

const inView = new Set(), waiting = new Set();
let drawing = null;

export const whenDrawn = () => drawing;

function want(image) {
  const url = known(image.recipe);
  if (url) {
    waiting.delete(image);
    image.classList.remove("broken", "stale");
    image.src = url;
  } else {
    image.classList.add("stale");
    waiting.add(image);
    drawing ??= Promise.resolve().then(drawWaiting);
  }
}

// One small batch at a time, those on the screen first, so that a click never waits long.
async function drawWaiting() {
  while (waiting.size) {
    const isOff = (image) => {
      const { top, bottom } = image.getBoundingClientRect();
      return bottom < 0 || top > innerHeight;
    };
    const images = [...waiting].sort((a, b) => isOff(a) - isOff(b)).slice(0, model.batch);
    const recipes = images.map((image) => image.recipe);
    for (const image of images) waiting.delete(image);
    try {
      (await draw(recipes)).forEach(({ url }, index) => {
        const image = images[index];
        // One that has moved on and still waits shows this meanwhile, so that it follows a drag.
        if (!inView.has(image) || (image.recipe !== recipes[index] && !waiting.has(image))) return;
        image.classList.toggle("broken", !url);
        image.classList.remove("stale");
        if (url) image.src = url;
        else image.removeAttribute("src");
      });
    } catch (error) {
      complain(error.message);
    }
  }
  drawing = null;
}

// An image that is far out of view gives its pixels back, so the grid can go on for ever.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target: image, isIntersecting } of entries) {
      if (isIntersecting) {
        inView.add(image);
        want(image);
      } else {
        inView.delete(image);
        waiting.delete(image);
        image.removeAttribute("src");
      }
    }
  },
  { rootMargin: "300px" },
);

// Its old picture stays until the new one is there, and fades if that takes long.
export function setRecipe(image, recipe) {
  image.recipe = recipe;
  if (inView.has(image)) want(image);
  else watcher.observe(image);
  return image;
}

export const lazyImage = (recipe, className = "") => setRecipe(element("img", { alt: "", className }), recipe);

export function remove(node) {
  for (const image of node.querySelectorAll("img")) {
    watcher.unobserve(image);
    inView.delete(image);
    waiting.delete(image);
  }
  node.remove();
}
