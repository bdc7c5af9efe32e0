"""Runs in an environment with mediapipe: what its tasks make of each file, for one image."""

import json
import sys

import mediapipe

vision = mediapipe.tasks.vision
task, picture, *files = sys.argv[1:]
image, results = mediapipe.Image.create_from_file(picture), []
for file in files:
    with getattr(vision, task).create_from_model_path(file) as reader:
        if task == "ImageClassifier":
            found = reader.classify(image).classifications[0].categories
            results.append({each.category_name: each.score for each in found})
        else:
            found = reader.detect(image).detections
            results.append([[x.categories[0].category_name, vars(x.bounding_box)] for x in found])
print(json.dumps(results))
