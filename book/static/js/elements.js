// Making elements. A string child becomes text, so nothing that a reader types is read as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const valuesOf = (form) => Object.fromEntries(new FormData(form));

// Leaves out a name that the form lacks, as `values` may come from a link.
export function fill(form, values) {
  for (const field of form.querySelectorAll("[name]")) {
    if (Object.hasOwn(values, field.name)) field.value = values[field.name];
  }
}
